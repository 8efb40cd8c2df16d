## The gates are, in PyTorch's order: reset, update and candidate. The reset applies after the state's product.
<%page args="v"/>

<%def name="forward()">\
    const ${v} reset = sigmoid_${v.tag}(x0 + sum0), keep = sigmoid_${v.tag}(x1 + sum1);
    const ${v} candidate = tanh_${v.tag}(x2 + reset * sum2), next0 = candidate + keep * (state0 - candidate);
    const ${v} saved1 = reset, saved2 = keep, saved3 = candidate, saved4 = sum2;
</%def>

<%def name="backward()">\
    const ${v} state0 = saved0, reset = saved1, keep = saved2, candidate = saved3, sum2 = saved4;
    const ${v} dx2 = dnext0 * (1 - keep) * (1 - candidate * candidate);
    const ${v} dx0 = dx2 * sum2 * reset * (1 - reset), dx1 = dnext0 * (state0 - candidate) * keep * (1 - keep);
    const ${v} dsum0 = dx0, dsum1 = dx1, dsum2 = dx2 * reset;
    const ${v} dstate0 = dnext0 * keep;
</%def>
