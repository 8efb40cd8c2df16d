## The largest cell, or NaN if there is one.
<%page args="v"/>
<%inherit file="fold.mako"/>

<%def name="title()" buffered="True">The largest cell of each window</%def>
<%def name="identity()" buffered="True">${v.constant(-float("inf"))}</%def>

<%def name="step(r, cell)">\
    result${r} = maximum_${v.tag}(${cell}, result${r});
</%def>
