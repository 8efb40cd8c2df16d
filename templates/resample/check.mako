## The stream's grid is that of `places`, the indices of max pooling, and `v` is a vector of ints.
<%page args="kernel, places, axes, row_axes, along, v"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="window" file="/conv/window.mako"/>\
<%namespace name="indices" file="indices.mako"/>\
// Reports any index that lies outside its window.
${kernel.signature} {
    ${kernel.pointers}

    const int size = ${" * ".join(f"size_{axis.name}" for axis in axes)};
    ${v} strays = 0;
    <%stream:each_vector args="count">\
        ${window.digits("row", row_axes, [f"outputs_{name}" for name in row_axes[1:]])}\
        const int ${along} = col;
        ${indices.read_places(v, along, count)}\
        strays |= is_stray;\
    </%stream:each_vector>
    if (has_true_${v.tag}(strays)) *bad_index = 1;
}
