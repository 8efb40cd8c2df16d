## What kernels that use sub-groups share. Their launches set `needs_opencl2`.

<%def name="enable()">\
#ifdef cl_khr_subgroups
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif
</%def>

## Numbers a work-group's items so that each sub-group's are adjacent, which `get_local_id` does not promise.
<%def name="item()">get_sub_group_id() * get_max_sub_group_size() + get_sub_group_local_id()</%def>
