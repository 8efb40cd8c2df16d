## The plain cell, which is named by its activation.
<%page args="cell, v"/>

<%def name="forward()">\
    const ${v} next0 = ${cell.name}_${v.tag}(x0 + sum0), saved1 = next0;
</%def>

<%def name="backward()">\
    const ${v} dx0 = ${"dnext0 * (1 - saved1 * saved1)" if cell.name == "tanh" else "saved1 <= 0 ? 0 : dnext0"};
    const ${v} dsum0 = dx0, dstate0 = 0;
</%def>
