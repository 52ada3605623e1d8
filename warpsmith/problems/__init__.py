"""Problems: what a kernel must compute, and on which inputs."""
