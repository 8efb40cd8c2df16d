## Reads x where the indices point. `missing` is the C text for an index out of range.
## Only a kernel that takes whole rows `prefetches`.
<%page args="kernel, x, indices, epilogue, missing, checked, prefetches, width, index"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
// Reads elements where their indices point. An index out of range reads nothing.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector for_each_row="${find_row() if indices.is_broadcast('col') else ''}" args="count">\
        ${x.type.vector(width)} y = ${missing};
% if indices.is_broadcast("col"):
        if (place < length) y = ${x.read(width, "col", count)};
    % if prefetches:
        prefetch_${x.type.tag}x1(${x.at(row="later", place="wanted")});
    % endif
% else:
    % for lane in range(width):
        % if count and lane:
        if (count > ${lane}) {
        % else:
        {
        % endif
            ${take(x.type.vector(width).lane("y", lane), plus("col", lane))}
        }
    % endfor
% endif
        ${epilogue.statements(width, "col", count, {"y": "y"})}\
    </%stream:each_vector>
}
<%def name="find_row()" buffered="True">\
    const ulong place = place_of_${indices.type.tag}x1(${indices.read(1, "col")}, length);
% if checked:
    if (place >= length) *bad_index = 1;
% endif
% if prefetches:
    const ${index} later = min(row + rows_ahead, rows - 1);
    const ulong wanted = place_of_${indices.type.tag}x1(${indices.read(1, "col", row="later")}, length);
% endif
</%def>\
<%def name="take(target, col)">\
    const ulong place = place_of_${indices.type.tag}x1(${indices.read(1, "col", col=col)}, length);
    if (place < length) ${target} = ${x.read(1, "col", col=col)};\
% if checked:

    else *bad_index = 1;\
% endif
</%def>\
