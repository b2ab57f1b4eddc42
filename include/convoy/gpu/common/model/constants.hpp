// The constants of the dense and the diagonal kernels' cost models, fitted on an H100 and an H200. Unless its name says
// otherwise, each counts a multiprocessor's clocks. All are positive. convoy_fit prints this file anew from a sweep on
// any other card, and relies on its form: nothing but doubles, each with its value on a line of its own.
#pragma once

namespace convoy::detail {

struct CostConstants {
  struct Lean {
    double mma_slowdown = 1;
    double per_transposed_pixel = 3.023;
    double per_filter_row = 2.194;
    double per_missing_filter_row = 8.414;  ///< Filling a row with zeros is slower than fetching it.
    double per_straddling_row = 0.1204;     ///< A pixel that is no multiple of 128 bytes lies across cache lines.
    double per_misaligned_row = 1.519;      ///< One that is no multiple of 32 lies across sectors too.
    double per_straddling_filter_row = 1.576;
    double per_misaligned_filter_row = 9.465;
    double per_filled_row = 1.786;  ///< A narrow kernel has TMA fill a short pixel up to a k-block.
    double per_short_window = 0.2587;
    double per_straddling_plane = 0.4511;
    double per_filled_plane = 1.824;
    double per_pixel = 1.688;
    double per_pixel_read_alone = 0.9108;  ///< Blocks that read the same pixels share the trip to the L2 cache.
    double per_paired_pixel = 0.2899;
    double per_copied_pixel = 2.763;
    double per_stored_byte = 0.04349;
    double per_ragged_byte = 0.03931;
    double per_misaligned_store = 1.831;  ///< L2 has to fill the rest of a sector that a box ends in.
    double uncontended_share = 0.2463;
    double latency_of_l2 = 1505;       ///< A stage takes so long to fill.
    double latency_of_pixels = 239.6;  ///< Those that come from memory add this.
    double latency_of_planes = 299.1;
    double latency_of_filter = 1076;  ///< Its rows lie far apart.
    double per_k_block = 234.4;
    double per_paired_k_block = 323.8;
    double per_split_k_block = 137.6;
    double per_copied_k_block = 534.4;
    double per_addend_stage = 1.068;  ///< Against a k-block that waits for its loads.
    double per_tile = 1480;
    double per_pixel_of_halves = 0.6397;
    double per_pixel_of_bytes = 2.034;
    double per_activated_pixel = 16.82;
    double per_summed_pixel = 10;
    double per_short_sum = 1.297;
    double issue_per_tile = 501.2;
    double issue_per_pixel = 0.7042;
    double issue_per_activated_pixel = 7.409;
    double in_launch = 2423;        ///< kLaunchSeconds has part of the first tile.
    double per_wide_launch = 1264;  ///< A wide kernel has more code to fetch.
    double per_first_row = 13.76;
    double per_first_activated_pixel = 5.761;
    double per_split_consumer = 1692;
    double per_pairing = 1002;
    double per_second_block = 1368;
    double share_of_bandwidth = 0.9556;
    double starved_mmas = 0.4481;
    double starved_memory = 0.3014;
    double split_lines = 0.4943;  ///< This and the next are shares of the time that memory takes.
    double flooded_memory = 0.2381;
    double flooding_depth = 1.749;  ///< In multiples of the traffic that covers the latency.
  } lean;

  struct Hopper {
    double per_filter_row = 1.338;
    double per_missing_filter_row = 2.996;  ///< Filling a row with zeros is slower than fetching it.
    double per_pixel = 0.2169;
    double per_full_pixel = 2.205;
    double per_full_pixel_read_alone = 0.9377;  ///< Blocks that read the same pixels share the trip to the L2 cache.
    double per_uneven_row = 1.076;
    double mma_slowdown = 1.115;
    double compensated_slowdown = 2.821;  ///< The three MMAs overlap the fixed part.
    double per_compensated_k_block = 585.6;
    double per_shared_row = 0.6924;
    double per_converted_pixel = 3.1;
    double per_k_block = 241.1;
    double per_tile = 1713;
    double per_subtile_pixel = 59.63;
    double per_pixel_of_bytes = 5.039;
    double per_pixel_of_halves = 3.062;
    double per_pixel_of_words = 7.351;
    double per_activated_pixel = 24.32;
    double per_pixel_by_threads = 8.41;
    double per_move = 0.1775;
    double per_located_move = 5.372;
    double per_misaligned_store = 2.153;
    double per_awaited_addend_byte = 1.002;
    double per_launch = 1979;  ///< Beyond kLaunchSeconds.
    double per_first_row = 6.426;
    double per_split = 194.3;
    double per_split_pixel = 2.254;
    double share_of_bandwidth = 0.8346;
    double starved_mmas = 0.5528;
    double starved_memory = 0.093;
    double split_sectors = 1.183;
  } hopper;

  struct Halo {
    double mma_slowdown = 1.131;
    double per_operand_row = 0.2887;  ///< An MMA reads both operands from shared memory.
    double per_landed_byte = 0.002913;
    double per_row = 1.243;
    double per_full_row = 0.5557;
    double per_pixel_read_alone = 1.522;
    double per_uneven_row = 1.385;
    double per_issued_load = 291.3;  ///< One thread works out each load.
    double per_load = 142.2;
    double per_tap = 80.98;
    double per_short_sum = 1.701;  ///< FP8 waits for each k-block, and adds it to the accumulators.
    double per_tile = 665.9;
    double per_part = 1115;  ///< A part is 64 values of each thread.
    double per_part_of_bytes = 138.1;
    double per_activated_part = 1098;
    double per_added_part = 800;
    double per_summed_part = 900;
    double per_scattered_store = 7.788;
    double per_stored_sector = 11.08;
    double per_prologue_byte = 0.27;
    double per_padded_byte = 0.03;
    double per_padding_turn = 1400;
    double epilogue_slowdown = 2.016;  ///< The other consumer is often in its own epilogue.
    double grouped_slowdown = 1.15;    ///< A group's channels share their cache lines with other groups'.
    double per_launch = 2411;          ///< Beyond kLaunchSeconds.
    double share_of_bandwidth = 0.6363;
  } halo;

  struct Small {
    double per_round = 1374;
    double per_item = 813.4;
    double per_activated_item = 112.7;
    double per_warp = 83.04;
    double for_windows = 384.1;
    double per_chunk_row = 0.603;
    double per_planar_chunk_row = 2.644;
    double in_launch = 575.7;  ///< kLaunchSeconds has part of the first round.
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

  struct Gradient {
    double mma_slowdown = 1.17;
    double fp32_slowdown = 1.06;
    double per_tf32_k_block = 410;
    double per_compensated_k_block = 560;
    double shortest_k_block = 214;
    double per_block = 1620;
    double per_accumulator = 0.138;
    double per_row = 1.4;  ///< For TMA to copy one row of a panel. The next two add to it.
    double per_short_row = 0.9;
    double per_row_across_sectors = 3.4;
    double l2_per_row = 1.54;
    double l2_per_row_across_lines = 3.6;
    double l2_per_shared_row = 5.4;  ///< Its line holds another group's channels too.
    double l2_in_waves = 1.45;       ///< Tiles that do not run side by side share fewer of their reads.
    double share_of_bandwidth = 0.9;
    double per_flush = 5000;
    double per_second_pass = 1850;
    double per_partial_byte = 0.126;  ///< To write it and read it back.
  } gradient;

  struct Diagonal {
    double per_step = 88.9;  ///< This and the next three are for each warp.
    double per_finished_row = 6.7;
    double per_item = 77.4;
    double mma_slowdown = 0.906;
    double per_cache_line = 1.54;       ///< A copy in flight holds a whole line of L1, however little of it it wants.
    double finished_row_latency = 130;  ///< This and the next two are for a block that runs alone.
    double barrier_latency_per_warp = 96.4;
    double mma_latency = 5.68;  ///< In multiples of the clocks that the MMAs take at their full rate.
    double per_block = 1140;
    double per_gradient_tap = 119;
    double share_of_bandwidth = 0.92;
    double split_lines = 0.174;  ///< What memory loses to blocks that each take a part of the same cache lines.
  } diagonal;
};

/// Only convoy_fit changes it.
inline CostConstants cost_constants;

}  // namespace convoy::detail
