## Ranks short rows by counting. `results` is None, or the accessors of the values and the indices.
<%page args="kernel, keys, results, width, index"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="steps" file="steps.mako"/>\
// Finds each element's rank by counting those of its row that precede it.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        ${rank(keys.type.vector(width), count)}\
    </%stream:each_vector>
}
<%def name="rank(v, count)">\
    const ${v} own = ${steps.padded_keys(keys, width, "col", count)};
    ${v} ranks = 0;  // negated, since Oclgrind gets a choice between the vectors 0 and 1 wrong
    for (int other = 0; other < col; other += ${width}) {
        const ${v} earlier = ${keys.read(width, "other")};
% for lane in range(width):
        ranks = ${v.lane("earlier", lane)} <= own ? ranks - 1 : ranks;
% endfor
    }
% if width > 1:
    const ${v} lanes = ${v.lane_numbers};
    % for lane in range(width):
    ranks += as_${v}(lanes > ${lane} ? ${v.lane("own", lane)} <= own : ${v.lane("own", lane)} < own);
    % endfor
% endif
% if not count:
    for (int other = col + ${width}; other < cols; other += ${width}) {
        const ${v} later = ${steps.padded_keys(keys, width, "other", "cols - other")};
    % for lane in range(width):
        ranks = ${v.lane("later", lane)} < own ? ranks - 1 : ranks;
    % endfor
    }
% endif
    ${v.one} key_of[${width}], rank_of[${width}];
    ${v.vstore("own", "key_of")};
    ${v.vstore("ranks", "rank_of")};
    for (int lane = 0; lane < ${count or width}; lane++) {
        const int rank = -rank_of[lane];
        if (rank >= keep) continue;
        ${steps.emit(keys, results, f"entry_of_{v.one.tag}(key_of[lane], col + lane)", "rank")}
    }\
</%def>\
