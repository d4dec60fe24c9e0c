"""Two Gloo ranks on loopback. Run as a script, this file is one of them."""

import os
import socket
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from ir_convert import GraphBuilder, ModelError, Trainer
from ir_convert.training import distributed

RANDOM = np.random.default_rng(0)
X, LABELS = RANDOM.normal(size=(24, 1, 4, 4)), RANDOM.integers(3, size=24)


def trained(backend, group=None, seed=0):
    net = GraphBuilder(seed)
    x = net.conv(net.input("x", (None, 1, 4, 4)), 3, batch_norm=True, activation="leaky")
    model = net.build(net.softmax(net.dense(net.dropout(x), 3)))
    trainer = Trainer(model, backend, batch=8, subdivisions=4, learning_rate=0.1, group=group)
    trainer.fit(X, LABELS)
    return trainer


def run_rank(folder):
    with distributed.join() as group:
        for backend in "plain", "torch":
            trainer = trained(backend, group)
            trainer.save_checkpoint(f"{folder}/{backend}-{group.rank}")
        for seed in group.rank, 0:
            try:
                trained("plain", group, seed)
            except ModelError as fault:
                print(fault, flush=True)
            if group.rank:
                os._exit(1)


@pytest.mark.skipif(not find_spec("torch") or sys.platform != "linux", reason="needs torch, Linux")
def test_two_ranks_end_where_one_process_does_and_notice_trouble(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    ranks = [
        subprocess.Popen(
            [sys.executable, __file__, tmp_path],
            env=os.environ | job | {"RANK": rank, "GLOO_SOCKET_IFNAME": "lo"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        differing, dead = ranks[0].communicate(timeout=120)[0].splitlines()[-2:]
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()
    assert "start from different weights" in differing
    assert "lost touch with another rank" in dead
    assert {file.name for file in tmp_path.iterdir()} == {"plain-0", "torch-0"}
    alone = trained("plain")
    for file in tmp_path.iterdir():
        shared = Trainer.resume(file, "plain")
        assert (shared.seen, shared.batch_loss) == (24, pytest.approx(alone.batch_loss, rel=1e-5))
        for name, parameter in alone.model.parameters.items():
            np.testing.assert_allclose(
                shared.model.parameters[name].data, parameter.data, atol=1e-5
            )


if __name__ == "__main__":
    run_rank(sys.argv[1])
