## Copies stretches of an image's lines into a CPU's private memory, with a vector of channels for each cell.

## Fills `to` with `covered` cells of `array` along w, from the `coordinates` on, and may spoil a vector's worth more.
## A cell has `lanes` channels from `channel` on. It is zero outside the C variables <extent>_<axis>.
<%def name="hold(array, v, to, extent, coordinates)">\
% for name, coordinate in coordinates.items():
    const int cell_${name} = ${coordinate};
% endfor
    const bool is_inside = ${" && ".join(
        ["lanes > 0", *(f"(uint)cell_{name} < (uint){extent}_{name}" for name in coordinates if name != "w")]
    )};
    const int first = clamp(-cell_w, 0, covered);
    const int last = is_inside ? clamp(${extent}_w - cell_w, first, covered) : first;
    global const ${array.type.stored} *from = ${array.at(**{name: f"cell_{name}" for name in coordinates})};
% if array.is_unit("w") and not array.is_unit("channel"):
    #pragma nounroll
    for (int i = first; i < last; i += ${v.width}) {
        ${v} square[${v.width}];
        #pragma unroll
        for (int lane = 0; lane < ${v.width}; lane++) {
            global const ${array.type.stored} *stretch = \
${plus("from + i", array.offset("channel", "min(lane, lanes - 1)"))};
            square[lane] = ${v.convert(array.read_at("stretch", v.width, "w", "last - i"), array.type)};
        }
        transpose_block_${v.tag}(square);
        #pragma unroll
        for (int j = 0; j < ${v.width}; j++) ${to}[i + j] = square[j];
    }
% else:
    #pragma nounroll
    for (int i = first; i < last; i++) {
        global const ${array.type.stored} *cell = ${plus("from", array.offset("w", "i"))};
        prefetch_${array.type.tag}x1(cell + ${64 // array.type.size});
        ${to}[i] = ${v.convert(array.read_at("cell", v.width, "channel", "lanes"), array.type)};
    }
% endif
    #pragma nounroll
    for (int i = 0; i < first; i++) ${to}[i] = 0;
    #pragma nounroll
    for (int i = last; i < covered; i++) ${to}[i] = 0;
</%def>
