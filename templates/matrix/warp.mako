## How a warp multiplies blocks that lie in local memory. All the group's items must reach `multiply`.
## The stand-in has the instruction's lanes and registers, and passes them through local memory between two barriers.
<%page args="kernel, fragment"/>
<%namespace name="instruction" file="${context['fragment'].instruction.file}.mako"/>
<%namespace name="layouts" file="layouts.mako"/>

<%def name="functions(blocks)">\
% if fragment.is_stand_in:
${_stand_in(fragment.sums)}
% else:
${instruction.declarations()}

INLINE ${fragment.sums} multiply_fragments(\
${fragment.operand("left")} left, ${fragment.operand("right")} right, ${fragment.sums} sums) {
    ${instruction.multiply()}
}
% endif
% for block in blocks:

INLINE ${fragment.operand(block.side)} part_of_${block.name}(local const ${fragment.stored.c} *corner, int lane) {
    ${getattr(layouts, "slab" if block.slab else fragment.layout(block.side))(block, fragment.operand(block.side))}
}
% endfor
</%def>

<%def name="halves_of_codes()">\
// The bits of four halves: the bytes of `codes`, less `offset`. Each byte first becomes the mantissa of 1024 + code.
INLINE ushort4 halves_of_codes(uint codes, uint offset) {
    const uint2 pairs = as_uint2(convert_ushort4(as_uchar4(codes))) | 0x64006400;
    const uint bias = (0x6400 + offset) * 0x10001;
% if fragment.is_stand_in:
    return convert_ushort4(encode_f16x4(from_bits_f16x4(as_ushort4(pairs)) - decode_f16x1(bias & 0xffff)));\
% else:
    ${instruction.subtract_halves()}\
% endif

}\
</%def>

<%def name="signature(is_roomy=False)">\
${"" if fragment.is_stand_in else instruction.attributes(is_roomy)}${kernel.signature}\
</%def>

## Declares the blocks, and finds the item's `warp` and `lane`, and that lane's place on the grid of sums.
<%def name="enter(blocks, patches)">\
% for block in blocks:
    local ${fragment.stored.c} ${block.name}[${block.size}] __attribute__((aligned(16)));
% endfor
% if fragment.is_stand_in:
    local ${fragment.operand("left")} lefts[${max(patch.down for patch in patches)}][${kernel.local_size[0]}];
    local ${fragment.operand("right")} rights[${max(len(patch.rights) for patch in patches)}][${kernel.local_size[0]}];
% endif
    const int item = get_local_id(0), warp = item / ${fragment.lanes}, lane = item % ${fragment.lanes};
    const int lane_down = lane / ${fragment.lanes_across}, \
lane_col = ${times(modulo("lane", fragment.lanes_across), fragment.instruction.width)};\
</%def>

## For a loop around `multiply`. The stand-in's barriers take long to compile.
<%def name="unroll(most='')">#pragma ${"nounroll" if fragment.is_stand_in else f"unroll {most}"}</%def>

<%def name="declare(patch)">${fragment.sums} ${", ".join(f"{name} = 0" for name in patch.names)};</%def>

## Adds one fragment's depth to the sums of `patch`. `left` and `right` are each a block, and a pointer into it.
<%def name="multiply(patch, left, right)">\
    local const ${fragment.stored.c} *left_corner = ${left[1]};
    local const ${fragment.stored.c} *right_corner = ${right[1]};
% if fragment.is_stand_in:
    % for v in patch.rights:
    rights[${v}][item] = ${_part(right[0], v) if v < patch.across else _ones()};
    % endfor
    % for i in range(patch.down):
    lefts[${i}][item] = ${_part(left[0], i)};
    % endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    % for i in range(patch.down):
        % for v in patch.rights:
    ${patch.name}${i}_${v} = \
multiply_fragments(&lefts[${i}][item - lane], &rights[${v}][item - lane], ${patch.name}${i}_${v}, lane);
        % endfor
    % endfor
    barrier(CLK_LOCAL_MEM_FENCE);\
% else:
    % for v in patch.rights:
    const ${fragment.operand("right")} right${v} = ${_part(right[0], v) if v < patch.across else _ones()};
    % endfor
    % for i in range(patch.down):
    const ${fragment.operand("left")} left${i} = ${_part(left[0], i)};
        % for v in patch.rights:
    ${patch.name}${i}_${v} = multiply_fragments(left${i}, right${v}, ${patch.name}${i}_${v});
        % endfor
    % endfor
% endif
</%def>

<%def name="_part(block, number)">\
part_of_${block.name}(${plus(f"{block.side}_corner", block.offset(number * fragment.lines(block.side), 0))}, lane)\
</%def>

<%def name="_ones()">\
(${fragment.operand("right")})(${"0x3c003c00" if fragment.element.tag == "f16" else "0x3f803f80"})\
</%def>

<%def name="_stand_in(sums)">\
% for side in "left", "right":
INLINE ${sums.one} ${side}_element(local const ${fragment.operand(side)} *parts, int line, int k, int lane) {
    ${getattr(layouts, f"{fragment.layout(side)}_holder")(side)}
    const ${fragment.stored.c} bits = ((local const ${fragment.stored.c} *)(parts + holder))[place];
    % if fragment.element.is_float:
    return decode_${fragment.element.tag}x1(bits);
    % else:
    return ${"as_char(bits)" if side == "left" else "bits"};
    % endif
}

% endfor
// Stands in for a matrix instruction. It is given the parts of all the warp's lanes.
static __attribute__((noinline))
${sums} multiply_fragments(
    local const ${fragment.operand("left")} *left, local const ${fragment.operand("right")} *right, \
${sums} sums, int lane) {
    ${sums.one} cells[${sums.width}];
    ${sums.vstore("sums", "cells")};
    #pragma nounroll
    for (int i = 0; i < ${sums.width}; i++) {
        ${instruction.place("i")}
        #pragma nounroll
        for (int k = 0; k < ${fragment.depth}; k++) {
            cells[i] += left_element(left, row, k, lane) * right_element(right, col, k, lane);
        }
    }
    return ${sums.vload("cells")};
}\
</%def>
