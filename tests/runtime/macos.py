"""Code that makes pyopencl look as its macOS wheels do, which are built for OpenCL 1.2. It must run first."""

# The package reads its extension as it loads, so the names go in between the two.
OPENCL_1_2 = """
import importlib.machinery

def without_opencl_2(loader, module, execute=importlib.machinery.ExtensionFileLoader.exec_module):
    execute(loader, module)
    if module.__name__ == "pyopencl._cl":
        module.get_cl_header_version = lambda: (1, 2)
        for name in dir(module):
            if name == "NameVersion" or "SVM" in name or name.startswith("_enqueue_svm"):
                delattr(module, name)
        for name in dir(module.device_info):
            if name.endswith(("_NV", "_AMD", "_VERSIONS", "_FEATURES")) or name.startswith(("SVM", "MAX_NUM_SUB")):
                delattr(module.device_info, name)

importlib.machinery.ExtensionFileLoader.exec_module = without_opencl_2
import pyopencl
assert not hasattr(pyopencl, "SVMPointer") and not hasattr(pyopencl.Device, "opencl_c_all_versions")
"""
