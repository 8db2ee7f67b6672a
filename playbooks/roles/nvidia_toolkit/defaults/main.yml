---
nvidia_toolkit_source: https://nvidia.github.io/libnvidia-container
