## A work-item takes `steps` vectors `v` from each of several `streams`.
<%page args="kernel, v, streams"/>\
// Reads an array as fast as the device can.
${kernel.signature} {
    ${kernel.pointers}

    const size_t stream = get_global_size(0) * steps, abreast = get_local_size(0);
    global const ${v} *from = (global const ${v} *)data + get_group_id(0) * abreast * steps + get_local_id(0);
    ${v} sum = 0;
    for (int step = 0; step < steps; step++, from += abreast) {
        sum += ${" + ".join(f"from[{times('stream', n) if n else 0}]" for n in range(streams))};
    }
    ((global ${v} *)out)[get_global_id(0)] = sum;
}
