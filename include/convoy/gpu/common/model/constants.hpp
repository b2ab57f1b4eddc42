// The constants of the dense kernels' cost models, fitted on an H100 and an H200. Unless its name says otherwise, each
// counts a multiprocessor's clocks. All are positive. convoy_fit prints this file anew from a sweep on any other card,
// and relies on its form: nothing but doubles, each with its value on a line of its own.
#pragma once

namespace convoy::detail {

struct CostConstants {
  struct Lean {
    double mma_slowdown = 1.008;
    double per_transposed_pixel = 2.5;
    double per_filter_row = 2.082;
    double per_missing_filter_row = 9.523;  ///< Filling a row with zeros is slower than fetching it.
    double per_uneven_row = 4.366;
    double per_straddling_row = 0.1526;  ///< A pixel that is no multiple of 128 bytes lies across cache lines.
    double per_misaligned_row = 1.997;   ///< One that is no multiple of 32 lies across sectors too.
    double per_filled_row = 1.554;       ///< A narrow kernel has TMA fill a short pixel up to a k-block.
    double per_pixel = 1.843;
    double per_pixel_read_alone = 0.848;  ///< Blocks that read the same pixels share the trip to the L2 cache.
    double per_paired_pixel = 0.4487;
    double per_copied_pixel = 3.108;
    double per_stored_byte = 0.0402;
    double per_ragged_byte = 0.03228;
    double per_misaligned_store = 1.821;  ///< L2 has to fill the rest of a sector that a box ends in.
    double uncontended_share = 0.1626;
    double latency_of_l2 = 1362;       ///< A stage takes so long to fill.
    double latency_of_pixels = 287.1;  ///< Those that come from memory add this.
    double latency_of_filter = 1152;   ///< Its rows lie far apart.
    double per_k_block = 235.5;
    double per_paired_k_block = 284.7;
    double per_split_k_block = 144.9;
    double per_copied_k_block = 523;
    double per_tile = 1345;
    double per_pixel_of_halves = 0.376;
    double per_pixel_of_bytes = 3.817;
    double per_activated_pixel = 16.52;
    double per_summed_pixel = 10;
    double per_short_sum = 1.206;
    double issue_per_tile = 487.4;
    double issue_per_pixel = 1.537;
    double issue_per_activated_pixel = 6.227;
    double in_launch = 2283;        ///< kLaunchSeconds has part of the first tile.
    double per_wide_launch = 1092;  ///< A wide kernel has more code to fetch.
    double per_first_row = 13.84;
    double per_first_activated_pixel = 6.433;
    double per_split_consumer = 1603;
    double per_pairing = 824.8;
    double per_second_block = 1198;
    double share_of_bandwidth = 0.9555;
    double starved_mmas = 0.3502;
    double starved_memory = 0.256;
    double split_lines = 0.4349;
    double flooded_memory = 0.2582;
    double flooding_depth = 1.812;  ///< In multiples of the traffic that covers the latency.
  } lean;

  struct Hopper {
    double per_filter_row = 1.304;
    double per_missing_filter_row = 2.776;  ///< Filling a row with zeros is slower than fetching it.
    double per_pixel = 0.1766;
    double per_full_pixel = 2.166;
    double per_full_pixel_read_alone = 1.193;  ///< Blocks that read the same pixels share the trip to the L2 cache.
    double per_uneven_row = 1.144;
    double mma_slowdown = 1.098;
    double compensated_slowdown = 2.641;  ///< The three MMAs overlap the fixed part.
    double per_compensated_k_block = 743.5;
    double per_shared_row = 0.7029;
    double per_converted_pixel = 3.877;
    double per_k_block = 204.2;
    double per_tile = 1845;
    double per_subtile_pixel = 85.88;
    double per_pixel_of_bytes = 5.446;
    double per_pixel_of_halves = 2.664;
    double per_pixel_of_words = 9.138;
    double per_activated_pixel = 16.88;
    double per_pixel_by_threads = 9.856;
    double per_move = 0.2394;
    double per_located_move = 5.634;
    double per_misaligned_store = 2.008;
    double per_phased_element = 1.37;
    double per_awaited_addend_byte = 1;
    double per_launch = 1883;  ///< Beyond kLaunchSeconds.
    double per_first_row = 4.797;
    double per_split = 230.5;
    double per_split_pixel = 2.408;
    double share_of_bandwidth = 0.8264;
    double starved_mmas = 0.4221;
    double starved_memory = 0.08424;
    double split_sectors = 0.9771;
  } hopper;

  struct Halo {
    double mma_slowdown = 1.111;
    double per_operand_row = 0.2851;  ///< An MMA reads both operands from shared memory.
    double per_landed_byte = 0.003195;
    double per_row = 1.207;
    double per_full_row = 0.5551;
    double per_pixel_read_alone = 1.574;
    double per_uneven_row = 1.421;
    double per_issued_load = 282.7;  ///< One thread works out each load.
    double per_load = 130.6;
    double per_tap = 88.74;
    double per_short_sum = 1.652;  ///< FP8 waits for each k-block, and adds it to the accumulators.
    double per_tile = 744.3;
    double per_part = 1250;  ///< A part is 64 values of each thread.
    double per_part_of_bytes = 157.8;
    double per_activated_part = 857.5;
    double per_added_part = 800;
    double per_summed_part = 900;
    double per_scattered_store = 6.707;
    double per_stored_sector = 9.784;
    double per_prologue_byte = 0.27;
    double per_padded_byte = 0.03;
    double per_padding_turn = 1400;
    double epilogue_slowdown = 1.816;  ///< The other consumer is often in its own epilogue.
    double per_launch = 1981;          ///< Beyond kLaunchSeconds.
    double share_of_bandwidth = 0.6281;
  } halo;

  struct Small {
    double per_round = 1322;
    double per_item = 827.8;
    double per_activated_item = 113.1;
    double per_warp = 96.28;
    double for_windows = 354.4;
    double per_chunk_row = 0.5382;
    double per_planar_chunk_row = 2.28;
    double in_launch = 502.7;  ///< kLaunchSeconds has part of the first round.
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
