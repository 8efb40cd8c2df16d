## The gates are, in PyTorch's order: input, forget, candidate and output. The states are h and c.
<%page args="v"/>

<%def name="forward()">\
    const ${v} admit = sigmoid_${v.tag}(x0 + sum0), keep = sigmoid_${v.tag}(x1 + sum1);
    const ${v} candidate = tanh_${v.tag}(x2 + sum2), emit = sigmoid_${v.tag}(x3 + sum3);
    const ${v} next1 = keep * state1 + admit * candidate, next0 = emit * tanh_${v.tag}(next1);
    const ${v} saved2 = admit, saved3 = keep, saved4 = candidate, saved5 = emit;
</%def>

<%def name="backward()">\
    const ${v} memory = saved1, admit = saved2, keep = saved3, candidate = saved4, emit = saved5;
    const ${v} squashed = tanh_${v.tag}(keep * memory + admit * candidate);
    const ${v} dmemory = dnext1 + dnext0 * emit * (1 - squashed * squashed);
    const ${v} dx0 = dmemory * candidate * admit * (1 - admit), dx1 = dmemory * memory * keep * (1 - keep);
    const ${v} dx2 = dmemory * admit * (1 - candidate * candidate), dx3 = dnext0 * squashed * emit * (1 - emit);
    const ${v} dsum0 = dx0, dsum1 = dx1, dsum2 = dx2, dsum3 = dx3;
    const ${v} dstate0 = 0, dstate1 = dmemory * keep;
</%def>
