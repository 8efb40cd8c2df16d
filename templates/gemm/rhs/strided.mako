## Columns of a plain array. Every right-hand loader has these defs, and holds no barrier and no work-item id:
##
##     functions()              C functions that the others call
##     locate(t)                statements that find the tile's columns, from `batch` and `col`
##     fetch(t)                 statements that load the quad at `k`, with zeros for its padding
##     value(t, v, j)           the unscaled floats of vector v at k + j, after a fetch
##     codes(t, v)              for integer weights: words of four unsigned codes, after a fetch
##     scale(t, col, group)     for quantized weights: a float vector of scales
##
## Columns past the edge give any finite or non-finite value, but read nothing outside the array.
<%namespace name="words" file="words.mako"/>

<%def name="functions()"></%def>

<%def name="locate(t)">\
% if not b.values.is_unit("col"):
    % for lane in range(t.cols):
    global const ${b.values.type.stored} *column${lane} = ${b.values.at(col=_col(f"col + {lane}"), depth=0)};
    % endfor
% endif
</%def>

<%def name="fetch(t)">\
% if b.values.is_unit("col"):
    ${_fetch_rows(t, b.values.type.vector(t.width), t.depth.source("k"), t.depth.remaining("k"))}\
% elif b.values.type.size == 1:
    ${_fetch_words(t, b.values.offset("depth", t.depth.source("k")), t.depth.remaining("k"))}\
% else:
    % for lane in range(t.cols):
    const ${b.values.type.vector(4)} down${lane} = ${b.values.read_from(f"column{lane}", 4, "depth", "k", t.depth.remaining("k"))};
    % endfor
% endif
</%def>

<%def name="value(t, v, j)" filter="trim" buffered="True">
% if b.values.is_unit("col"):
${t.piece.convert(f"across{j}_{v}", b.values.type)}
% elif b.values.type.size == 1:
${words.value(t, b.values.type, f"words{v}", j)}
% else:
${t.piece.join(f"down{v * t.width + lane}.s{j}" for lane in range(t.width))}
% endif
</%def>

<%def name="codes(t, v)" filter="trim" buffered="True">
% if b.values.is_unit("col"):
(${" | ".join(f"convert_{t.piece}(as_uchar{t.piece.suffix}(across{j}_{v})) << {8 * j}" for j in range(4))}) ^ 0x80808080
% else:
words${v} ^ 0x80808080
% endif
</%def>

<%def name="scale(t, col, group)" filter="trim" buffered="True">
${f32.vector(t.width).convert(b.scales.read_at(b.scales.at(col=col, group=group), t.width, "col", f"N - ({col})" if b.is_ragged else None), b.scales.type)}
</%def>

## Asks for the tile's columns of the quad at `k`, where they are adjacent.
<%def name="prefetch_rows(t, k)">\
% for j in range(4):
    % for col in range(0, t.cols, 64 // b.values.type.size):
    prefetch_${b.values.type.tag}x1(${b.values.at(col=f"col + {col}", depth=f"{k} + {j}")});
    % endfor
% endfor
</%def>

<%def name="_fetch_rows(t, vector, source, rows_left)">\
% for j in range(4):
    % for v in range(t.vectors):
    const ${vector} across${j}_${v} = ${f"{rows_left} <= {j} ? ({vector})0 : " if rows_left and j else ""}\
${b.values.read_at(b.values.at(col=t.col(v), depth=f"{source} + {j}"), t.width, "col", f"N - ({t.col(v)})" if b.is_ragged else None)};
    % endfor
% endfor
</%def>

<%def name="_fetch_words(t, offset, count)">\
% for v in range(t.vectors):
    const ${u32.vector(t.width)} words${v} = (${u32.vector(t.width)})(
    % for lane in range(v * t.width, (v + 1) * t.width):
        % if b.values.is_unit("depth") and not count:
        as_uint(vload4(0, column${lane} + ${offset}))${"," * (lane % t.width < t.width - 1)}
        % else:
        as_uint(gather_u8x4((global const uchar *)column${lane} + ${offset}, ${b.values.stride("depth")}, ${count or 4}))${"," * (lane % t.width < t.width - 1)}
        % endif
    % endfor
    );
% endfor
</%def>

<%def name="_col(col)" filter="trim" buffered="True">${f"min({col}, N - 1)" if b.is_ragged else col}</%def>
