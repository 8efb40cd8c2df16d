## Tries the integer dot `name` of common/dots.mako on vectors `v` of int32.
<%page args="name, v"/>\
<%namespace name="tiles" file="gemm/tile_registers.mako"/>\
// Adds four products of unsigned and signed bytes to each sum, by one of the device's own instructions.
% if v.width == 16:
__attribute__((min_vector_width(512)))
% endif
kernel void probe_dot(global const ${v.unsigned} *codes, global const ${v.unsigned} *values, global ${v} *sums) {
% if name == "x86":
    const ${v.unsigned} ones = 0x00010001;
    const ${v} low = add_byte_pairs_${v.tag}(0, *codes & 0x0f0f0f0f, *values);
    const ${v} high = add_byte_pairs_${v.tag}(0, *codes >> 4 & 0x0f0f0f0f, *values);
    *sums += short_pairs_${v.tag}(as_${v.unsigned}(low), ones);
    *sums += 16 * short_pairs_${v.tag}(as_${v.unsigned}(high), ones);
% elif name == "amx":
    // Each quad of `values` is a row, and each of `codes` a column, so the products lie on the diagonal.
    int products[16][16] __attribute__((aligned(64)));
    ${tiles.configure([(16, 64), (16, 4), (1, 64)])}
    ${tiles.load(1, "values", 4)}
    ${tiles.load(2, "codes", 64)}
    ${tiles.multiply(0, 1, 2)}
    ${tiles.store(0, "products", 64)}
    ${tiles.release()}
    for (int lane = 0; lane < 16; lane++) ((global int *)sums)[lane] += products[lane][lane];
% else:
    *sums = ${name}_dot_${v.tag}(*sums, *codes, *values);
% endif
}
