<%page args="kernel"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
// Sorts the inputs by rising importance, by counting. That is quadratic, but cheap beside the error feedback.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        // The importances are positive, so their bits have their order. Of equal ones, the first is rounded first.
        const int own = as_int(importance[col]);
        int rank = 0;
        for (int k = 0; k < K; k++) rank += as_int(importance[k]) < own + (k > col);
        order[rank] = col;\
    </%stream:each_vector>
}
