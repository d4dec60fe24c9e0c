"""Run model files in the frameworks that they were made for: `caffe`, `darknet` and `opencv`.

Each module has `run`, which gives named tensors, and `version`. Both raise `RuntimeMissing` if the
framework is absent. The frameworks print and crash, so they live in a child process.
"""
