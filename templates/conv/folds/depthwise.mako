## A weighted sum. `w` holds a weight for each tap and channel.
<%page args="v, w, tile"/>
<%inherit file="fold.mako"/>

<%def name="title()" buffered="True">A filter of its own for each channel</%def>

<%def name="fetch(count)">\
    const ${v} weight = ${v.convert(w.read(v.width, tile.along, count), w.type)};
</%def>

<%def name="step(r, cell)">\
    result${r} += weight * ${cell};
</%def>
