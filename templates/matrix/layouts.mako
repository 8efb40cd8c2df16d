## The ways that a warp's lanes share an operand. Each is stated twice, so that the tests set one against the other:
##
##     <layout>(block, operand)   statements that return a lane's part of the fragment whose first element is `corner`
##     <layout>_holder(side)      for the stand-in: declares the lane that is `holder` of `line` at `k`, and its `place`
<%page args="fragment"/>

## NVIDIA: a register is a tile of 8 lines by 16 bytes, and four lanes share each line. The tiles go down first.
## ldmatrix takes the addresses of a tile's rows from eight lanes, and can transpose it.
<%def name="tiles(block, operand)">\
% if fragment.is_stand_in:
    ${fragment.stored.c} part[${operand.nbytes // block.element.size}];
    for (int i = 0; i < ${operand.nbytes // block.element.size}; i++) {
        const int tile = i / ${4 // block.element.size}, \
inside = lane % 4 * ${4 // block.element.size} + i % ${4 // block.element.size};
        const int giver = 8 * tile + ${"inside" if block.is_across else "lane / 4"};
        part[i] = (${_tile_row(block, "giver")})[${"lane / 4" if block.is_across else "inside"}];
    }
    return as_${operand}(vload${operand.nbytes // block.element.size}(0, part));\
% else:
    uint ${", ".join(f"tile{i}" for i in range(operand.width))};
    __asm__ volatile(
        "ldmatrix.sync.aligned.m8n8.x${operand.width}${".trans" if block.is_across else ""}.shared.b16 "
        "{${", ".join(f"%{i}" for i in range(operand.width))}}, [%${operand.width}];"
        : ${", ".join(f'"=r"(tile{i})' for i in range(operand.width))}
        : "r"((uint)(size_t)(${_tile_row(block, "lane")})) : "memory");
    return ${operand.join(f"tile{i}" for i in range(operand.width))};\
% endif
</%def>

<%def name="_tile_row(block, lane)" filter="trim" buffered="True">
% if not block.is_across:
corner + ${block.offset(
    modulo(lane, fragment.lines(block.side)), f"{lane} / {fragment.lines(block.side)} % 2 * {fragment.chunk}"
)}
% elif block.side == "left":
corner + ${block.offset(f"{lane} / 8 % 2 * 8", f"{lane} / 16 * 8 + {lane} % 8")}
% else:
corner + ${block.offset(0, f"{lane} % 16")}
% endif
</%def>

<%def name="tiles_holder(side)">\
    const int holder = line % 8 * 4 + k % ${fragment.chunk} / ${fragment.chunk // 4};
    const int tile = ${plus("line / 8", times(f"k / {fragment.chunk}", fragment.lines(side) // 8))};
    const int place = tile * ${fragment.chunk // 4} + k % ${fragment.chunk // 4};\
</%def>

## AMD, and Intel's right side: a lane has a whole line. Where there are more lanes than lines, they repeat.
<%def name="lines(block, operand)">\
    corner += ${block.offset(modulo("lane", fragment.lines(block.side)), 0)};
% if block.is_across:
    return as_${operand}((ushort${fragment.depth})(
        ${",\n".join(f"corner[{block.offset(0, k)}]" for k in range(fragment.depth))}
    ));\
% else:
    return ${operand.join(f"((local const uint4 *)corner)[{i}]" for i in range(operand.width // 4))};\
% endif
</%def>

<%def name="lines_holder(side)">\
    const int holder = lane - lane % ${fragment.lines(side)} + line, place = k;\
</%def>

## Intel's left side: a lane has the same slice of every line.
<%def name="slices(block, operand)">\
    corner += ${block.offset(0, times("lane", fragment.depth // fragment.lanes))};
% if block.is_across:
    const ushort8 first = *(local const ushort8 *)corner;
    % if fragment.depth == fragment.lanes:
    return first;\
    % else:
    return upsample(*(local const ushort8 *)(corner + ${block.pitch}), first);\
    % endif
% else:
    typedef ${operand.one} __attribute__((may_alias)) Slice;
    return ${operand.join(f"*(local const Slice *)({plus('corner', n * block.pitch)})" for n in range(operand.width))};\
% endif
</%def>

<%def name="slices_holder(side)">\
    const int holder = ${over("k", fragment.depth // fragment.lanes)};
    const int place = ${times("line", fragment.depth // fragment.lanes)} + \
k - ${times("holder", fragment.depth // fragment.lanes)};\
</%def>

## Intel, from a block in slabs. A block read gives the lanes eight rows of one element each.
<%def name="slab(block, operand)">\
% if block.is_across:
    return as_${operand}((ushort16)(
        ${_block_read(operand.of(fragment.stored), "corner")},
        ${_block_read(operand.of(fragment.stored), f"corner + {8 * block.slab}")}));\
% else:
    return ${_block_read(operand, "corner")};\
% endif
</%def>

<%def name="_block_read(v, pointer)" filter="trim" buffered="True">
% if fragment.is_stand_in:
${v.join(
    f"as_{v.one}({fragment.stored.vector(v.scalar.size // fragment.stored.size).vload(_cell(v, pointer, i))})"
    for i in range(8)
)}
% else:
intel_sub_group_block_read${"_us" * (v.scalar.size == 2)}8((local const ${v.one} *)(${pointer}))
% endif
</%def>

<%def name="_cell(v, pointer, i)" filter="trim" buffered="True">
${plus(pointer, times(plus("lane", i * fragment.lanes), v.scalar.size // fragment.stored.size))}
</%def>
