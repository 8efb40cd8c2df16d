## Tries what the kernels ask of sub-groups, in one work-group of `items`.
<%page args="items"/>\
<%namespace name="sub_groups" file="sub_groups.mako"/>\
${sub_groups.enable()}\
// Each item reports the size of its sub-group, and the value of the item at the other end of it.
kernel void probe_sub_groups(global int *values, global int *sizes) {
    local int shared[${items}];
    const int item = ${sub_groups.item()}, size = get_sub_group_size(), place = get_sub_group_local_id();
    shared[item] = values[item];
    sub_group_barrier(CLK_LOCAL_MEM_FENCE);
    values[item] = shared[item + size - 1 - 2 * place];
    sizes[item] = size;
}
