"""What PyTorch runs between the backend's graphs."""

import allot
import torch
from harness import close, mlp, rows
from own_loop import Backend, compiled, gradients
from torch import nn


class BetweenGraphs(Backend):
    def test_pytorch_runs_what_allot_cannot_and_explain_names_the_line(self):
        def loop(speed):
            def function(x):
                hidden = torch.fft.rfft(first(x)).abs()
                with torch.no_grad():
                    scale = hidden.lgamma().mean()
                chosen = hidden[x[:, 0] > 0]
                return second(chosen * scale).sum()

            first, second, run = mlp(4, 6), mlp(), speed(function)
            for _ in range(3):
                run(rows(12)[0]).backward()
            return gradients(first), gradients(second)

        self.same(loop, is_whole=False)
        explanation = allot.explain()
        self.assertRegex(
            explanation, r"test_between_graphs.py: line \d+: fft_rfft needs .*\n +hidden = torch.fft.rfft"
        )
        self.assertRegex(explanation, r"line \d+: lgamma needs")
        self.assertRegex(explanation, r"line \d+: Python runs here.*\n +chosen = hidden")
        self.assertIn("&lt;", allot.explain("html"))

    def test_a_queue_that_is_written_at_a_pointer(self):
        def loop(speed):
            def enqueue(x):
                y = model(x) @ ring.clone().t()
                start = int(pointer)
                ring[start : start + x.shape[0]] = y.detach()[:, :3]
                pointer[0] = (start + x.shape[0]) % 4
                return y.sum()

            model, ring, pointer, run = mlp(), torch.randn(4, 3), torch.zeros(1).long(), speed(enqueue)
            for _ in range(3):
                run(rows(2)[0]).backward()
            return gradients(model), ring, pointer

        self.same(loop, is_whole=False)

    def test_counts_stay_in_the_graph_until_one_passes_minlength(self):
        def function(x, labels):
            scores, counts = model(x), labels.bincount(minlength=3)
            load = torch.bincount(scores.argmax(1), x[:, 0], 3)
            return (scores * load / counts[labels, None]).sum(), counts

        model, (x, labels) = mlp(), rows()
        run = compiled(function)
        close(run(x, labels), function(x, labels))
        self.on_allot_alone(allot.explain())
        for each in labels + 2, labels:
            close(run(x, each), function(x, each))
        self.assertIn("bincount has a value of minlength or more", allot.explain())

    def test_python_may_look_at_counts(self):
        def loop(speed):
            def function(labels):
                counts = torch.bincount(labels, minlength=3)
                return [each * 2 for each in counts], counts.tolist(), counts + (len(counts) > 3)

            return [speed(function)(torch.tensor(labels)) for labels in ([0, 1, 1], [4, 1, 1])]

        for each, expected in zip(loop(compiled), loop(lambda function: function), strict=True):
            close(each, expected)

    def test_what_pytorch_cannot_trace_with_a_symbolic_batch(self):
        def loop(speed):
            model = mlp()
            run = speed(lambda x: model(x).quantile(0.3, 1) * torch.combinations(x[:, 0]).sum())
            return [run(rows(count)[0]) for count in (4, 6)]

        self.same(loop, is_whole=False)

    def test_a_batch_with_no_rows(self):
        def loop(speed):
            model = speed(mlp())
            for count in (3, 0):
                model(rows(count)[0]).sum().backward()
            return gradients(model)

        self.same(loop)

    def test_a_backward_pass_that_is_not_linear_and_sparse_gradients(self):
        class Clip(torch.autograd.Function):
            @staticmethod
            def forward(_, x):
                return x.clone()

            @staticmethod
            def backward(_, gradient):
                return gradient.clamp(-0.1, 0.1)

        def loop(speed):
            table, head = nn.Embedding(5, 4, sparse=True), mlp()
            speed(lambda words: head(Clip.apply(table(words))).sum())(torch.tensor([1, 1, 3])).backward()
            return table.weight.grad.coalesce(), gradients(head)

        self.same(loop, is_whole=False)
        self.assertIn("not plainly linear", allot.explain())
