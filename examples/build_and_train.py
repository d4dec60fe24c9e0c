"""Build a small CNN, teach it to tell rows from columns, and export it to the current folder."""

import numpy as np

import ir_convert

random = np.random.default_rng(0)
labels = random.integers(2, size=1200)
rows = random.normal(size=(1200, 1, 12, 1)) + random.normal(size=(1200, 1, 12, 12))
images = np.where(labels[:, None, None, None], rows, rows.swapaxes(2, 3))

net = ir_convert.GraphBuilder()
x = net.input("image", (None, 1, 12, 12))
x = net.max_pool(net.conv(x, 8, batch_norm=True, activation="leaky"))
x = net.global_pool(net.conv(x, 16, batch_norm=True, activation="leaky"))
model = net.build(net.softmax(net.dense(x, 2), name="scores"))

trainer = ir_convert.Trainer(model, batch=32, learning_rate=0.05)
trainer.fit(images[:1000], labels[:1000], epochs=3)
scores = ir_convert.Session(trainer.model).run(images[1000:])["scores"]
print(f"accuracy on unseen images: {np.mean(scores.argmax(1) == labels[1000:]):.1%}")
ir_convert.save(trainer.model, "stripes.onnx", verify=True)
ir_convert.save(trainer.model, "stripes.cfg")
