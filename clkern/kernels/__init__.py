"""Problems and their schedules. Everything here is pure: it needs no device and never imports pyopencl."""
