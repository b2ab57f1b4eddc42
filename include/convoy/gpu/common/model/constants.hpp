// The constants of the dense kernels' cost models, fitted on an H100 and an H200. Unless its name says otherwise, each
// counts a multiprocessor's clocks. All are positive. convoy_fit prints this file anew from a sweep on any other card,
// and relies on its form: nothing but doubles, each with its value on a line of its own.
#pragma once

namespace convoy::detail {

struct CostConstants {
  struct Lean {
    double mma_slowdown = 1;
    double per_transposed_pixel = 2.5;
    double per_filter_row = 2.17;
    double per_missing_filter_row = 8.74;  ///< Filling a row with zeros is slower than fetching it.
    double per_straddling_row = 0.1266;    ///< A pixel that is no multiple of 128 bytes lies across cache lines.
    double per_misaligned_row = 1.677;     ///< One that is no multiple of 32 lies across sectors too.
    double per_straddling_filter_row = 2.182;
    double per_misaligned_filter_row = 10.12;
    double per_filled_row = 1.378;  ///< A narrow kernel has TMA fill a short pixel up to a k-block.
    double per_pixel = 1.828;
    double per_pixel_read_alone = 0.8635;  ///< Blocks that read the same pixels share the trip to the L2 cache.
    double per_paired_pixel = 0.2877;
    double per_copied_pixel = 3.054;
    double per_stored_byte = 0.04173;
    double per_ragged_byte = 0.03286;
    double per_misaligned_store = 1.899;  ///< L2 has to fill the rest of a sector that a box ends in.
    double uncontended_share = 0.232;
    double latency_of_l2 = 1338;       ///< A stage takes so long to fill.
    double latency_of_pixels = 247.8;  ///< Those that come from memory add this.
    double latency_of_filter = 1145;   ///< Its rows lie far apart.
    double per_k_block = 235;
    double per_paired_k_block = 285.1;
    double per_split_k_block = 140.4;
    double per_copied_k_block = 510.3;
    double per_tile = 1435;
    double per_pixel_of_halves = 0.6391;
    double per_pixel_of_bytes = 2.051;
    double per_activated_pixel = 15.65;
    double per_summed_pixel = 10;
    double per_short_sum = 1.288;
    double issue_per_tile = 533.1;
    double issue_per_pixel = 0.7384;
    double issue_per_activated_pixel = 6.379;
    double in_launch = 2397;        ///< kLaunchSeconds has part of the first tile.
    double per_wide_launch = 1224;  ///< A wide kernel has more code to fetch.
    double per_first_row = 13.95;
    double per_first_activated_pixel = 5.508;
    double per_split_consumer = 1605;
    double per_pairing = 838.4;
    double per_second_block = 1206;
    double share_of_bandwidth = 0.9555;
    double starved_mmas = 0.3914;
    double starved_memory = 0.2543;
    double split_lines = 0.4497;  ///< This and the next are shares of the time that memory takes.
    double flooded_memory = 0.2506;
    double flooding_depth = 1.798;  ///< In multiples of the traffic that covers the latency.
  } lean;

  struct Hopper {
    double per_filter_row = 1.373;
    double per_missing_filter_row = 2.976;  ///< Filling a row with zeros is slower than fetching it.
    double per_pixel = 0.1984;
    double per_full_pixel = 2.139;
    double per_full_pixel_read_alone = 1.078;  ///< Blocks that read the same pixels share the trip to the L2 cache.
    double per_uneven_row = 1.184;
    double mma_slowdown = 1.097;
    double compensated_slowdown = 2.63;  ///< The three MMAs overlap the fixed part.
    double per_compensated_k_block = 741.5;
    double per_shared_row = 0.6671;
    double per_converted_pixel = 4.03;
    double per_k_block = 209.1;
    double per_tile = 1907;
    double per_subtile_pixel = 75.86;
    double per_pixel_of_bytes = 5.447;
    double per_pixel_of_halves = 2.846;
    double per_pixel_of_words = 9.336;
    double per_activated_pixel = 19.13;
    double per_pixel_by_threads = 8.876;
    double per_move = 0.2183;
    double per_located_move = 5.495;
    double per_misaligned_store = 2.046;
    double per_awaited_addend_byte = 1;
    double per_launch = 1866;  ///< Beyond kLaunchSeconds.
    double per_first_row = 5.394;
    double per_split = 210.6;
    double per_split_pixel = 2.292;
    double share_of_bandwidth = 0.833;
    double starved_mmas = 0.4336;
    double starved_memory = 0.086;
    double split_sectors = 1.036;
  } hopper;

  struct Halo {
    double mma_slowdown = 1.115;
    double per_operand_row = 0.2862;  ///< An MMA reads both operands from shared memory.
    double per_landed_byte = 0.002924;
    double per_row = 1.232;
    double per_full_row = 0.5568;
    double per_pixel_read_alone = 1.538;
    double per_uneven_row = 1.409;
    double per_issued_load = 290.7;  ///< One thread works out each load.
    double per_load = 139.1;
    double per_tap = 83.59;
    double per_short_sum = 1.725;  ///< FP8 waits for each k-block, and adds it to the accumulators.
    double per_tile = 687.4;
    double per_part = 1238;  ///< A part is 64 values of each thread.
    double per_part_of_bytes = 146.9;
    double per_activated_part = 957.2;
    double per_added_part = 800;
    double per_summed_part = 900;
    double per_scattered_store = 7.338;
    double per_stored_sector = 9.796;
    double per_prologue_byte = 0.27;
    double per_padded_byte = 0.03;
    double per_padding_turn = 1400;
    double epilogue_slowdown = 1.87;  ///< The other consumer is often in its own epilogue.
    double per_launch = 2162;         ///< Beyond kLaunchSeconds.
    double share_of_bandwidth = 0.63;
  } halo;

  struct Small {
    double per_round = 1334;
    double per_item = 880;
    double per_activated_item = 113;
    double per_warp = 91.83;
    double for_windows = 367.1;
    double per_chunk_row = 0.5824;
    double per_planar_chunk_row = 2.416;
    double in_launch = 541.4;  ///< kLaunchSeconds has part of the first round.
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
