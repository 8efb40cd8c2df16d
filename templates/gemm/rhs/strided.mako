## Columns of a plain array. A right-hand loader holds no barrier and no work-item id. Its `defs` are among these:
##
##     functions(tile)           C functions that the others call, for the tile that `scale` is given
##     locate(tile)              statements that find the tile's columns, from `batch` and `col`
##     fetch(tile)               statements that load the quad at `k`, with zeros for its padding
##     value(tile, v, j)         the unscaled floats of vector v at k + j, after a fetch
##     codes(tile, v)            for integer weights: words of four unsigned codes, after a fetch
##     scale(tile, col, group)   for quantized weights: a float vector of scales
##     minimum(tile, col, group) where the format has them: what is added to `value * scale`
##     chunk(span)               declares a pointer `chunk` to `span` adjacent floats, of which `chunk_length` exist;
##                               they start at `k` and `col`, and run along K in a col_major array, or else along N
##     depth_stride()            with a chunk that runs along N: the elements from it to that of the next k
##     async_copy(row, cols)     copies `cols` floats from `k` and `first_col` to the local `row`, in the event `copied`
##     prefetch(tile)            asks a CPU for what the tile will fetch some way past `k`: call it for each quad,
##                               and prefetch_group(tile) at the start of each `group`
##     prefetch_rows(tile, k)    asks a CPU for the tile's columns of the quad at `k`
##     prefetch_next_block       asks a CPU for a part of the next block of packed floats; see packed_floats.mako
##     stage(tile)               in place of locate, fetch and value: writes the vector at `col` for each k from `begin`
##                               to `end` to the private `strip`, `tile.vectors` apart
##
## Columns past the edge give any finite or non-finite value, but read nothing outside the array.
<%page args="w"/>
<%namespace name="words" file="words.mako"/>

<%def name="functions(tile)"></%def>

<%def name="locate(tile)">\
% for lane in range(0 if w.values.is_unit("col") else tile.cols):
    global const ${w.values.type.stored} *column${lane} = ${w.values.at(col=_inside(plus("col", lane)), depth=0)};
% endfor
</%def>

<%def name="fetch(tile)">\
% if w.values.is_unit("col"):
    ${_fetch_rows(tile, w.values.type.vector(tile.width), tile.depth.source("k"), tile.depth.remaining("k"))}\
% elif w.values.type.size == 1:
    ${_fetch_words(tile, w.values.offset("depth", tile.depth.source("k")), tile.depth.remaining("k"))}\
% else:
    % for lane in range(tile.cols):
    const ${w.values.type.vector(4)} down${lane} = \
${w.values.read_from(f"column{lane}", 4, "depth", "k", tile.depth.remaining("k"))};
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
(${" | ".join(_byte(tile, v, j) for j in range(4))}) ^ 0x80808080
% else:
words${v} ^ 0x80808080
% endif
</%def>

<%def name="scale(tile, col, group)" filter="trim" buffered="True">
${f32.vector(tile.width).convert(_read(tile, w.scales, col, group=group), w.scales.type)}
</%def>

<%def name="chunk(span)">\
    global const ${w.values.type.stored} *chunk = ${w.values.at(col="col", depth="k")};
% if w.values.is_unit("depth"):
    const int chunk_length = col < N ? length - k : 0;\
% else:
    const int chunk_length = k < length ? N - col : 0;\
% endif
</%def>

<%def name="depth_stride()">${w.values.stride("depth")}</%def>

<%def name="prefetch_rows(tile, k)">\
% for j in range(4):
    global const ${w.values.type.stored} *ahead${j} = ${w.values.at(depth=plus(k, j))};
    % for col in range(0, tile.cols, 64 // w.values.type.size):
    prefetch_${w.values.type.tag}x1(${plus(f"ahead{j}", col)});
    % endfor
% endfor
</%def>

<%def name="_fetch_rows(tile, vector, source, rows_left)">\
% for j in range(4):
    % for v in range(tile.vectors):
    const ${vector} across${j}_${v} = \
        % if rows_left and j:
${rows_left} <= ${j} ? (${vector})0 : \
        % endif
${_read(tile, w.values, tile.col(v), depth=plus(source, j))};
    % endfor
% endfor
</%def>

<%def name="_fetch_words(tile, offset, count)">\
% for v in range(tile.vectors):
    const ${u32.vector(tile.width)} words${v} = (${u32.vector(tile.width)})(
        ${",\n".join(_word(f"column{v * tile.width + lane}", offset, count) for lane in range(tile.width))}
    );
% endfor
</%def>

<%def name="_word(column, offset, count)" filter="trim" buffered="True">
% if w.values.is_unit("depth") and not count:
as_uint(load_u8x4((global const uchar *)${plus(column, offset)}))
% else:
as_uint(gather_u8x4((global const uchar *)${plus(column, offset)}, ${w.values.stride("depth")}, ${count or 4}))
% endif
</%def>

## Row j of the fetched quad, moved to byte j of each word.
<%def name="_byte(tile, v, j)" filter="trim" buffered="True">
convert_${tile.piece}(as_uchar${tile.piece.suffix}(across${j}_${v}))${f" << {8 * j}" if j else ""}
</%def>

<%def name="_read(tile, array, col, **coordinates)" filter="trim" buffered="True">
${array.read_at(array.at(col=col, **coordinates), tile.width, "col", f"N - {grouped(col)}" if w.is_ragged else None)}
</%def>

<%def name="_inside(col)" filter="trim" buffered="True">${f"min({col}, N - 1)" if w.is_ragged else col}</%def>
