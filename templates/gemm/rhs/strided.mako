## Columns of a plain array. Every right-hand loader has these defs, and holds no barrier and no work-item id:
##
##     functions()              C functions that the others call
##     locate(tile)                statements that find the tile's columns, from `batch` and `col`
##     fetch(tile)                 statements that load the quad at `k`, with zeros for its padding
##     value(tile, v, j)           the unscaled floats of vector v at k + j, after a fetch
##     codes(tile, v)              for integer weights: words of four unsigned codes, after a fetch
##     scale(tile, col, group)     for quantized weights: a float vector of scales
##
## Columns past the edge give any finite or non-finite value, but read nothing outside the array.
<%namespace name="words" file="words.mako"/>

<%def name="functions()"></%def>

<%def name="locate(tile)">\
% if not w.values.is_unit("col"):
    % for lane in range(tile.cols):
    global const ${w.values.type.stored} *column${lane} = ${w.values.at(col=_col(f"col + {lane}"), depth=0)};
    % endfor
% endif
</%def>

<%def name="fetch(tile)">\
% if w.values.is_unit("col"):
    ${_fetch_rows(tile, w.values.type.vector(tile.width), tile.depth.source("k"), tile.depth.remaining("k"))}\
% elif w.values.type.size == 1:
    ${_fetch_words(tile, w.values.offset("depth", tile.depth.source("k")), tile.depth.remaining("k"))}\
% else:
    % for lane in range(tile.cols):
    const ${w.values.type.vector(4)} down${lane} = ${w.values.read_from(f"column{lane}", 4, "depth", "k", tile.depth.remaining("k"))};
    % endfor
% endif
</%def>

<%def name="value(tile, v, j)" filter="trim" buffered="True">
% if w.values.is_unit("col"):
${tile.piece.convert(f"across{j}_{v}", w.values.type)}
% elif w.values.type.size == 1:
${words.value(tile, w.values.type, f"words{v}", j)}
% else:
${tile.piece.join(f"down{v * tile.width + lane}.s{j}" for lane in range(tile.width))}
% endif
</%def>

<%def name="codes(tile, v)" filter="trim" buffered="True">
% if w.values.is_unit("col"):
(${" | ".join(f"convert_{tile.piece}(as_uchar{tile.piece.suffix}(across{j}_{v})) << {8 * j}" for j in range(4))}) ^ 0x80808080
% else:
words${v} ^ 0x80808080
% endif
</%def>

<%def name="scale(tile, col, group)" filter="trim" buffered="True">
${f32.vector(tile.width).convert(w.scales.read_at(w.scales.at(col=col, group=group), tile.width, "col", f"N - ({col})" if w.is_ragged else None), w.scales.type)}
</%def>

## Asks for the tile's columns of the quad at `k`, where they are adjacent.
<%def name="prefetch_rows(tile, k)">\
% for j in range(4):
    % for col in range(0, tile.cols, 64 // w.values.type.size):
    prefetch_${w.values.type.tag}x1(${w.values.at(col=f"col + {col}", depth=f"{k} + {j}")});
    % endfor
% endfor
</%def>

<%def name="_fetch_rows(tile, vector, source, rows_left)">\
% for j in range(4):
    % for v in range(tile.vectors):
    const ${vector} across${j}_${v} = ${f"{rows_left} <= {j} ? ({vector})0 : " if rows_left and j else ""}\
${w.values.read_at(w.values.at(col=tile.col(v), depth=f"{source} + {j}"), tile.width, "col", f"N - ({tile.col(v)})" if w.is_ragged else None)};
    % endfor
% endfor
</%def>

<%def name="_fetch_words(tile, offset, count)">\
% for v in range(tile.vectors):
    const ${u32.vector(tile.width)} words${v} = (${u32.vector(tile.width)})(
    % for lane in range(v * tile.width, (v + 1) * tile.width):
        % if w.values.is_unit("depth") and not count:
        as_uint(vload4(0, column${lane} + ${offset}))${"," * (lane % tile.width < tile.width - 1)}
        % else:
        as_uint(gather_u8x4((global const uchar *)column${lane} + ${offset}, ${w.values.stride("depth")}, ${count or 4}))${"," * (lane % tile.width < tile.width - 1)}
        % endif
    % endfor
    );
% endfor
</%def>

<%def name="_col(col)" filter="trim" buffered="True">${f"min({col}, N - 1)" if w.is_ragged else col}</%def>
