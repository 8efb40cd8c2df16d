"""The Mako templates that hold all OpenCL C. This file only lets them ship as a package."""
