// The constants of the dense kernels' cost models. Those of Hopper's kernels were fitted on an H200, and the rest, with
// those for FP32 and activations, on an H100. Unless its name says otherwise, each counts a multiprocessor's clocks.
// All are positive. convoy_fit prints this file anew from a sweep on any other card, and relies on its form: nothing
// but doubles, each with its value on a line of its own.
#pragma once

namespace convoy::detail {

struct CostConstants {
  struct Lean {
    double mma_slowdown = 0.9965;
    double per_shared_row = 0.8098;  ///< Narrow MMAs wait for shared memory.
    double per_landed_row = 0.1272;  ///< Moving data costs power, and a GPU at its limit lowers its clock.
    double per_transposed_pixel = 2.5;
    double per_filter_row = 1.229;
    double per_missing_filter_row = 9.163;  ///< Filling a row with zeros is slower than fetching it.
    double per_uneven_row = 1.802;
    double per_uneven_column = 1.175;
    double per_pixel = 1.032;
    double per_pixel_read_alone = 1.75;  ///< Blocks that read the same pixels share the trip to the L2 cache.
    double per_stored_byte = 0.02089;
    double uncontended_share = 0.1509;
    double per_k_block = 310.7;
    double per_tile = 641.9;
    double per_pixel_of_halves = 0.1767;
    double per_pixel_of_bytes = 3.501;
    double per_activated_pixel = 12.19;
    double issue_per_tile = 134.1;
    double issue_per_pixel = 6.48;
    double issue_per_activated_pixel = 7.296;
    double in_launch = 216.3;  ///< kLaunchSeconds has part of the first tile.
    double per_first_row = 8.666;
    double per_first_activated_pixel = 9.037;
    double per_split_consumer = 2084;
    double per_second_block = 1191;
    double share_of_bandwidth = 0.7877;
    double starved_mmas = 0.5748;
    double starved_memory = 0.1159;
  } lean;

  struct Hopper {
    double per_filter_row = 1.452;
    double per_missing_filter_row = 2.578;  ///< Filling a row with zeros is slower than fetching it.
    double per_pixel = 0.119;
    double per_full_pixel = 0.7606;
    double per_full_pixel_read_alone = 2.001;  ///< Blocks that read the same pixels share the trip to the L2 cache.
    double per_uneven_row = 1.22;
    double mma_slowdown = 1.184;
    double compensated_slowdown = 2.652;  ///< The three MMAs overlap the fixed part.
    double per_compensated_k_block = 745.4;
    double per_shared_row = 0.8227;
    double per_converted_pixel = 3.651;
    double per_k_block = 218.7;
    double per_tile = 1323;
    double per_subtile_pixel = 69.43;
    double per_pixel_of_bytes = 5.737;
    double per_pixel_of_halves = 2.826;
    double per_pixel_of_words = 13.61;
    double per_activated_pixel = 20.47;
    double per_pixel_by_threads = 15.09;
    double per_move = 0.136;
    double per_located_move = 5.29;
    double per_awaited_addend_byte = 1;
    double per_launch = 2537;  ///< Beyond kLaunchSeconds.
    double per_first_row = 3.741;
    double per_split = 221.8;
    double per_split_pixel = 1.43;
    double share_of_bandwidth = 0.7965;
    double starved_mmas = 0.2745;
    double starved_memory = 0.08157;
    double split_sectors = 0.8;
  } hopper;

  struct Halo {
    double mma_slowdown = 1.143;
    double per_operand_row = 0.2873;  ///< An MMA reads both operands from shared memory.
    double per_landed_byte = 0.002945;
    double per_row = 1.058;
    double per_full_row = 0.5876;
    double per_pixel_read_alone = 1.487;
    double per_uneven_row = 1.287;
    double per_issued_load = 293.6;  ///< One thread works out each load.
    double per_load = 109.4;
    double per_tap = 106.5;
    double per_short_sum = 1.5;  ///< FP8 waits for each k-block, and adds it to the accumulators.
    double per_tile = 1173;
    double per_part = 1495;  ///< A part is 64 values of each thread.
    double per_part_of_bytes = 272.9;
    double per_activated_part = 600;
    double per_added_part = 800;
    double per_summed_part = 1300;
    double per_scattered_store = 6.019;
    double per_stored_sector = 5.789;
    double per_prologue_byte = 0.27;
    double per_padded_byte = 0.03;
    double epilogue_slowdown = 1.211;  ///< The other consumer is often in its own epilogue.
    double per_launch = 2103;          ///< Beyond kLaunchSeconds.
    double share_of_bandwidth = 0.6827;
  } halo;

  struct Small {
    double per_round = 1630;
    double per_item = 941.4;
    double per_activated_item = 113.9;
    double per_warp = 152.1;
    double for_windows = 364.3;
    double per_chunk_row = 0.4773;
    double per_planar_chunk_row = 2.718;
    double in_launch = 435.6;  ///< kLaunchSeconds has part of the first round.
    double share_of_bandwidth = 0.6;
  } small_tiles;

  struct Portable {
    double per_byte = 0.0165;
    double per_plane_pixel = 1.4;
    double per_block = 570;
    double per_output = 0.12;
    double per_activated_output = 0.19;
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
