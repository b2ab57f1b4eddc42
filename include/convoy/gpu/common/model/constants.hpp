// The constants of the dense kernels' cost models, fitted on an H200. Unless its name says otherwise, each counts a
// multiprocessor's clocks. All are positive. convoy_fit prints this file anew from a sweep on any other card, and relies
// on its form: nothing but doubles, each with its value on a line of its own.
#pragma once

namespace convoy::detail {

struct CostConstants {
  struct Lean {
    double mma_slowdown = 1.2;
    double per_transposed_pixel = 2.5;
    double per_filter_row = 1.5;
    double per_missing_filter_row = 5.2;  ///< Filling a row with zeros is slower than fetching it.
    double per_uneven_row = 1.3;
    double per_pixel = 1.27;
    double per_pixel_read_alone = 1.9;  ///< Blocks that read the same pixels share the trip to the L2 cache.
    double per_stored_byte = 0.01;
    double uncontended_share = 0.15;
    double per_k_block = 240;
    double per_tile = 680;
    double per_pixel_of_halves = 0.5;
    double per_pixel_of_bytes = 1.7;
    double per_activated_pixel = 6;
    double issue_per_tile = 400;
    double issue_per_pixel = 2;
    double issue_per_activated_pixel = 5;
    double in_launch = 850;  ///< kLaunchSeconds has part of the first tile.
    double per_first_row = 8.3;
    double per_first_activated_pixel = 2;
    double per_split_consumer = 1800;
    double per_second_block = 300;
    double share_of_bandwidth = 0.83;
    double starved_mmas = 0.85;
    double starved_memory = 0.18;
  } lean;

  struct Hopper {
    double per_filter_row = 0.82;
    double per_missing_filter_row = 4;  ///< Filling a row with zeros is slower than fetching it.
    double per_pixel = 0.27;
    double per_full_pixel = 0.13;
    double per_full_pixel_read_alone = 2.1;  ///< Blocks that read the same pixels share the trip to the L2 cache.
    double per_uneven_row = 0.85;
    double mma_slowdown = 1.2;
    double compensated_slowdown = 2.35;  ///< The three MMAs overlap the fixed part.
    double per_compensated_k_block = 670;
    double per_shared_row = 0.65;
    double per_converted_pixel = 3.3;
    double per_k_block = 230;
    double per_tile = 1200;
    double per_subtile_pixel = 86;
    double per_pixel_of_bytes = 9.4;
    double per_pixel_of_halves = 1.8;
    double per_pixel_of_words = 4.1;
    double per_activated_pixel = 6;
    double per_pixel_by_threads = 10;
    double per_move = 0.32;
    double per_located_move = 7.7;
    double per_awaited_addend_byte = 1;
    double per_launch = 900;  ///< Beyond kLaunchSeconds.
    double per_first_row = 3.6;
    double per_split = 960;
    double per_split_pixel = 2.4;
    double share_of_bandwidth = 0.83;
    double starved_mmas = 0.48;
    double starved_memory = 0.09;
  } hopper;

  struct Small {
    double per_round = 1300;
    double per_item = 830;
    double per_activated_item = 100;
    double per_warp = 140;
    double for_windows = 300;
    double per_chunk_row = 0.35;
    double per_planar_chunk_row = 3;
    double in_launch = 960;  ///< kLaunchSeconds has part of the first round.
  } small_tiles;

  struct Portable {
    double per_byte = 0.0165;
    double per_plane_pixel = 1.4;
    double per_block = 570;
    double per_output = 0.12;
    double per_subtile_value = 0.45;
    double per_planar_byte = 0.17;
    double k_block_latency = 530;
    double block_latency = 1500;
    double share_of_bandwidth = 0.74;
  } portable;
};

/// Only convoy_fit changes it.
inline CostConstants cost_constants;

}  // namespace convoy::detail
