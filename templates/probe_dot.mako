## Tries the integer dot `name` of common/dots.mako on vectors `v` of int32.
<%page args="name, v"/>\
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
% else:
    *sums = ${name}_dot_${v.tag}(*sums, *codes, *values);
% endif
}
