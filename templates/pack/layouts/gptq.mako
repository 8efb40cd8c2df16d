## GPTQ's first form, which stores each zero less one.
<%inherit file="gptq_v2.mako"/>

<%def name="less()" buffered="True">${0x11111111}</%def>
