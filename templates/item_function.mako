## A kernel's `text`, rendered as a function whose last parameter, `item_ids`, has the ids of a work-group of one item.
<%page args="text"/>\
#define get_global_id(axis) item_ids.s##axis
#define get_group_id(axis) item_ids.s##axis
#define get_local_id(axis) (size_t)0
${text}
#undef get_global_id
#undef get_group_id
#undef get_local_id
