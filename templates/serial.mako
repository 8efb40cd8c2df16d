## A kernel whose work-items are groups of their own, with its body in the function `item`.
<%page args="item, signature, arguments"/>\
${item.text}

${signature} {
    ${item.name}(${arguments},
        (ulong4)(get_global_id(0), get_global_id(1), get_global_id(2), 0));
}
