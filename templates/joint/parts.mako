## Kernels as functions, for one kernel to call. Along x, a part sees the work-group and the item that it is given.
<%page args="parts"/>

<%def name="functions()">\
% for part in parts:
    % if part.local_arrays:
struct ${part.name}_arrays {
    ${"\n".join(part.local_arrays)}
};

    % endif
#define get_group_id(axis) (axis ? get_group_id(axis) : part_group)
#define get_local_id(axis) (axis ? get_local_id(axis) : part_item)
#define get_global_id(axis) (axis ? get_global_id(axis) : part_group * ${part.group_size} + part_item)
${part.text}
#undef get_group_id
#undef get_local_id
#undef get_global_id

% endfor
</%def>

## A work-group runs one part at a time, so they share their local memory.
<%def name="declare_arrays()">\
% if any(part.local_arrays for part in parts):
    local union {
    % for part in parts:
        % if part.local_arrays:
        struct ${part.name}_arrays ${part.name};
        % endif
    % endfor
    } arrays;
% endif
</%def>

<%def name="run(part, group, item)">\
    ${part.name}(
        ${part.arguments},
        ${group}, ${item}${f", &arrays.{part.name}" if part.local_arrays else ""});\
</%def>
