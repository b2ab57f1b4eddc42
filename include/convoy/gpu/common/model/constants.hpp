// The constants of the dense kernels' cost models, fitted on an H100 and an H200. Unless its name says otherwise, each
// counts a multiprocessor's clocks. All are positive. convoy_fit prints this file anew from a sweep on any other card,
// and relies on its form: nothing but doubles, each with its value on a line of its own.
#pragma once

namespace convoy::detail {

struct CostConstants {
  struct Lean {
    double mma_slowdown = 1.096;
    double per_transposed_pixel = 2.5;
    double per_filter_row = 2.146;
    double per_missing_filter_row = 11.44;  ///< Filling a row with zeros is slower than fetching it.
    double per_uneven_row = 1.493;
    double per_straddling_row = 0.287;  ///< A pixel that is no multiple of 128 bytes lies across cache lines.
    double per_misaligned_row = 0.957;  ///< One that is no multiple of 32 lies across sectors too.
    double per_short_window = 1.2;      ///< TMA is slow on windows of pixels that are shorter than a k-block.
    double per_pixel = 2.054;
    double per_pixel_read_alone = 0.6689;  ///< Blocks that read the same pixels share the trip to the L2 cache.
    double per_paired_pixel = 1.7;
    double per_stored_byte = 0.04858;
    double uncontended_share = 0.2195;
    double latency_of_pixels = 1559;  ///< A stage takes so long to fill from memory.
    double latency_of_filter = 2845;  ///< Its rows lie far apart.
    double per_k_block = 270.8;
    double per_tile = 1286;
    double per_pixel_of_halves = 0.2073;
    double per_pixel_of_bytes = 1.914;
    double per_activated_pixel = 12.19;
    double per_summed_pixel = 10;
    double per_short_sum = 1.2;
    double issue_per_tile = 335;
    double issue_per_pixel = 4.685;
    double issue_per_activated_pixel = 7.296;
    double in_launch = 845.3;  ///< kLaunchSeconds has part of the first tile.
    double per_first_row = 9.171;
    double per_first_activated_pixel = 9.037;
    double per_split_consumer = 2177;
    double per_pairing = 739.6;
    double per_second_block = 1038;
    double share_of_bandwidth = 0.8198;
    double starved_mmas = 0.5388;
    double starved_memory = 0.1893;
  } lean;

  struct Hopper {
    double per_filter_row = 1.177;
    double per_missing_filter_row = 2.361;  ///< Filling a row with zeros is slower than fetching it.
    double per_pixel = 0.1293;
    double per_full_pixel = 1.527;
    double per_full_pixel_read_alone = 1.406;  ///< Blocks that read the same pixels share the trip to the L2 cache.
    double per_uneven_row = 0.8962;
    double mma_slowdown = 1.126;
    double compensated_slowdown = 2.652;  ///< The three MMAs overlap the fixed part.
    double per_compensated_k_block = 745.4;
    double per_shared_row = 0.8196;
    double per_converted_pixel = 3.651;
    double per_k_block = 205.3;
    double per_tile = 1689;
    double per_subtile_pixel = 153.4;
    double per_pixel_of_bytes = 4.692;
    double per_pixel_of_halves = 2.616;
    double per_pixel_of_words = 8.933;
    double per_activated_pixel = 20.47;
    double per_pixel_by_threads = 13.32;
    double per_move = 0.3087;
    double per_located_move = 5.759;
    double per_awaited_addend_byte = 1;
    double per_launch = 2096;  ///< Beyond kLaunchSeconds.
    double per_first_row = 3.482;
    double per_split = 276.3;
    double per_split_pixel = 3.256;
    double share_of_bandwidth = 0.8221;
    double starved_mmas = 0.3787;
    double starved_memory = 0.08214;
    double split_sectors = 0.8;
  } hopper;

  struct Halo {
    double mma_slowdown = 1.159;
    double per_operand_row = 0.29;  ///< An MMA reads both operands from shared memory.
    double per_landed_byte = 0.003192;
    double per_row = 1.081;
    double per_full_row = 0.5284;
    double per_pixel_read_alone = 1.633;
    double per_uneven_row = 1.389;
    double per_issued_load = 274.2;  ///< One thread works out each load.
    double per_load = 115.5;
    double per_tap = 110.8;
    double per_short_sum = 1.5;  ///< FP8 waits for each k-block, and adds it to the accumulators.
    double per_tile = 1088;
    double per_part = 1659;  ///< A part is 64 values of each thread.
    double per_part_of_bytes = 178.9;
    double per_activated_part = 600;
    double per_added_part = 800;
    double per_summed_part = 900;
    double per_scattered_store = 5.111;
    double per_stored_sector = 5.354;
    double per_prologue_byte = 0.27;
    double per_padded_byte = 0.03;
    double per_padding_turn = 1400;
    double epilogue_slowdown = 1.21;  ///< The other consumer is often in its own epilogue.
    double per_launch = 1992;         ///< Beyond kLaunchSeconds.
    double share_of_bandwidth = 0.6602;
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
