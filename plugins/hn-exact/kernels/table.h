/* Included last by scalar.c and vector.c, so that no level can omit a kernel. */

const hn_kernels KERNEL_TABLE(hn) = {
    .compute_tile_distances = compute_tile_distances,
    .mask_distances = mask_distances,
    .prune_tiles = prune_tiles,
    .select_rows = select_rows,
};
