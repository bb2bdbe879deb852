"""CSV tables, as people and their programs save them."""

import gzip
import io
import json

import numpy as np
from data_harness import RANDOM, RUN, TRAIN, DataTest
from formats import metadata_of, node, onnx, port
from harness import LABELS, ONE_CORE, X, noise

VALUES = [[1.5, -2], [0.25, 4000], [3, 1]]
CLEAN = "a,b\n1.5,-2\n0.25,4000\n3,1\n"
NAMES = ["ant", "bee, wild", "cat"]


class Spellings(DataTest):
    def setUp(self):
        super().setUp()
        self.takes(2)

    def test_every_way_of_saving_gives_the_same_values(self):
        saved = io.StringIO()
        np.savetxt(saved, VALUES, header="a b", footer="end of the data")
        for text in (
            CLEAN,
            CLEAN[4:-1],
            "\ufeff" + CLEAN[4:].replace("\n", "\r\n"),
            CLEAN.replace("\n", "\r"),
            CLEAN.replace(",", "\t"),
            "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
            "Results, in brief\n\n" + CLEAN.replace("\n", ",,\n,,,\n"),
            '"a ""x""","b\nc"\n"1,5", "\u22122"\n ",25" ,4e3\n+3,TRUE\n',
            ",0,1\n0,1.5,-2\n1,0.25,4000\n2,3,1\n",
            "a,Target,b\n1.5,x,-2\n0.25,,4000\n3,y,1\n",
            saved.getvalue(),
        ):
            self.write("t", text.encode())
            with self.subTest(text):
                self.assert_gives("--data t", VALUES)
        for content in (CLEAN.encode("utf-16"), gzip.compress(CLEAN.encode()), b"\xe9" + CLEAN.encode()):
            self.write("t", content)
            self.assert_gives("--data t", VALUES)

    def test_a_blank_row_of_one_column_is_not_skipped_in_silence(self):
        self.takes(1)
        for text in (b"a\n\n1\n2\n3\n\n", b"1\r\r\n2\r\r\n3\r\r\n"):
            self.write("t", text)
            self.assert_gives("--data t", [[1], [2], [3]])
        for text, line in ((b'a\n1\n2\n""\n4\n', 4), (b"1\n\n3\n4\n", 2)):
            self.write("t", text)
            self.refuse(f"{RUN} --data t", f"t:{line}: this row is blank")

    def test_columns_are_chosen_by_name_number_and_range(self):
        self.write("t", b'id,b,"x, y",a,c\nk1,-2,,1.5,-2\nk2,4000,"long\ntext",.25,4000\nk3,1,,3,1\n')
        for columns in ("a,b", "4,2", "a..c", "A..5"):
            self.assert_gives(f"--data t:{columns}", VALUES)
        self.refuse(f"{RUN} --data t", "t: 'x' is [B,2] and so takes 2 columns, but it would get 5: 'id'")
        self.refuse(f"{RUN} --data t:a,d", "there is no column 'd'; the table has 'id', 'b'")
        self.refuse(f"{RUN} --data t:c..a", "column 'c' comes after 'a'")
        self.refuse(f"{RUN} --data t:id,a", "t:2: column 'id': 'k1' is not a number")
        self.write("t", b"a,a\n1,2\n")
        self.refuse(f"{RUN} --data t:a", "several columns are named 'a'")

    def test_inputs_of_one_value_take_the_columns_of_their_names(self):
        ports = [port(name, ["batch"], "I64") for name in "bay"]
        self.write("same.onnx", onnx([node("minus", "Sub", ["a", "b"], "y")], ports[:2], ports[2:]))
        self.write("t", f"a,note,b\n{2**60 + 3},x,{2**60}\n5.0,y,1\n".encode())
        self.assert_gives("--data t", [3, 4])
        self.write("t", b"a,b\n1,2\n1.5,2\n")
        self.refuse(f"{RUN} --data t", "t:3: column 'a': it holds '1.5', but the model takes i64")

    def test_rows_and_quotes_may_cross_the_pieces_that_are_read(self):
        values = RANDOM.integers(0, 100, (1100, 1000))
        self.takes(10, 100)
        rows = (f'"{"a,\r\n" * 50}",' + ",".join(map(str, row)) for row in values)
        self.write("t", "\r\n".join(rows).encode())
        self.assert_gives("--data t:2..1001", values.reshape(-1, 10, 100))

    def test_what_is_ambiguous_or_damaged_is_refused_by_its_line(self):
        for text, phrase in (
            ("a,b\n1,2\n3,\n5,6\n", "t:3: column 'b': the cell is empty"),
            ("a,b\n1,2\n\n,4\n", "t:4: column 'a': the cell is empty"),
            ("NA,2\n3,4\n", "t:1: column '1': the value is missing: 'NA'"),
            ("1.5,2x\n3,4\n5,6\n", "t:1: column '2': '2x' is not a number"),
            ("a,b\n1,2x\n3,4\n5,6\n", "t:2: column 'b': '2x' is not a number"),
            ("a,b\n#REF!,#REF!\n3,4\n5,6\n", "t:2: column 'a': the value is missing: '#REF!'"),
            ("a,b\n1,2\n1,2,3\n1,2\n", "t:3: the row has 3 of the table's 2 cells"),
            ("1\n1,2\n1,2\n", "t:1: the row has 1 of the table's 2 cells"),
            ('a,b\n1,2\n"3,4\n5,6\n', "t:3: a quoted cell does not end at a delimiter"),
            ('a,b\n"1,234",2\n', "t:2: column 'a': '1,234' could have a decimal mark or a thousands"),
            ("a;b\n1.234;2\n", "'1.234' could have a decimal mark or a thousands"),
            ("a;b\n1,5;2\n1.234;2\n", "t:3: column 'a': '1.234' has another decimal mark than '1,5'"),
            ("0,1\n0.5,2\n", "t:1: the row counts up from 0"),
            ("a,b\n1,2\n3,4\nTotal,6\n", "t:4: the last row is a total"),
            ("a,b\n", "t: this is text, but no CSV table"),
        ):
            self.write("t", text.encode())
            self.refuse(f"{RUN} --data t", phrase)
        self.write("t", b"\xff\xfea\0b")
        self.refuse(f"{RUN} --data t", "t: its UTF-16 text is damaged")


class Targets(DataTest):
    def table(self, name, header, labels=LABELS.values, rows=slice(None)):
        """`header` orders the columns, of which a to d are the inputs and any other is the label."""
        lines = [header]
        for row, label in list(zip(X.rows(), labels, strict=True))[rows]:
            cells = dict(zip("abcd", row, strict=True))
            lines.append(",".join(f'"{cells.get(column, label)}"' for column in header.split(",")))
        self.write(name, "\n".join(lines).encode())

    def test_a_table_trains_and_validates_as_tensors_do(self):
        expected = self.losses("--data d.st --validate d.st")
        names = [NAMES[label] for label in LABELS.values]
        self.table("plain", "a,b,target,c,d")
        self.table("named", "kind,a,b,c,d", names)
        self.table("shuffled", "d,c,kind,b,a", names)
        self.table("labels", "kind", names)
        self.table("inputs", "a,b,c,d")
        for flags in (
            "--data plain --validate plain",
            "--data inputs --data target=labels --validate shuffled",
            "--data named --data target=named:kind --validate shuffled",
        ):
            self.assertEqual(self.losses(flags), expected, flags)
        notes = metadata_of(self.read("out"))
        self.assertEqual(json.loads(notes["classes"]), NAMES)
        for name in ("shuffled", "d.st"):
            self.succeed(f"allot run m.onnx --weights out --data {name} -o from-{name} {ONE_CORE}")
        self.assertEqual(self.load("from-shuffled"), self.load("from-d.st"))

    def test_classes_keep_their_numbers(self):
        self.table("train", "a,b,c,d,target", [NAMES[label] for label in LABELS.values])
        self.table("held", "a,b,c,d,target", ["cat"] * 11, slice(2, 3))
        losses = self.losses("--data train --validate held --no-shuffle --batch 1 --lr 0")
        self.assert_close(losses[-1:], losses[2:3])
        self.refuse(f"{TRAIN} --data d.st --validate held", "it names classes, but the training data only")
        self.refuse(f"{TRAIN} --data train --loss mse", "takes 3 columns, but it would get 1")
        self.table("held", "a,b,c,d,target", ["dog"] * 11)
        self.refuse(
            f"{TRAIN} --data train --validate held", "held:2: column 'target': the training data has no"
        )
        self.table("held", "a,b,c,target")
        self.refuse(f"{TRAIN} --data train --validate held", "held: training read the column 'd' for 'x'")

    def test_a_target_is_never_guessed(self):
        self.table("t", "a,b,c,d,label")
        self.refuse(f"{TRAIN} --data t", "t: no column is named 'target'", "--data target=t:label")
        self.table("t", "a,b,c,d,target", [*LABELS.values[:-1], "l"])
        self.refuse(f"{TRAIN} --data t", "t:12: column 'target': 'l' is text, but line 11 has a number")
        self.write("t", b"a,b,c,d,target\n1,2,3,4,\xe9\n")
        self.refuse(f"{TRAIN} --data t", "t:2: column 'target': the class's name is not UTF-8")
        self.table("t", "a,b,c,d,target", [NAMES[label] for label in LABELS.values])
        ports = [port("x", ["batch", 4])], [port("y", ["batch", 1])]
        self.write("m.onnx", onnx([node("fc", "Gemm", ["x", "w"], "y")], *ports, {"w": noise(4, 1)}))
        self.refuse(
            f"{TRAIN} --data t --loss mse", "it names the classes 'ant'", "but the loss takes numbers"
        )
