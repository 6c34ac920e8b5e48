"""Pictures, classes, masks and boxes, as people save them."""

import io
import json
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tanada import Dataset, InvalidInput
from tanada.models.pictures import Pictures, upright
from tanada.training.pictures import masks
from tanada.training.pictures.boxes import read_boxes
from tanada.training.pictures.classes import read_classes

DOT = Image.new("RGB", (96, 64))
UNDO = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}  # the transposition that stores a picture for each EXIF orientation


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@pytest.mark.parametrize("orientation", UNDO)
def test_a_turned_picture_is_shown_upright_with_its_mask(orientation, scene, save):
    picture, mask, _ = scene("red")
    path = save("a.png", picture.transpose(UNDO[orientation]), exif=exif(orientation))
    shown, size = upright(path)
    assert size == (96, 64) and np.array_equal(shown, picture)
    for drawn in [mask, *[mask.transpose(UNDO[orientation])] * (orientation >= 5)]:
        assert np.array_equal(masks.mask_values(save("mask.png", drawn), path), mask)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_on_the_picture_as_stored_are_turned(orientation, scene, save, voc, tmp_path):
    picture, mask, [(_, box)] = scene("red")
    save("a.png", picture.transpose(UNDO[orientation]), exif=exif(orientation))
    for boxes, size in ([("red", mask.transpose(UNDO[orientation]).getbbox())], (64, 96)), ([("red", box)], (96, 64)):
        save("a.xml", voc(boxes, size))
        assert read_boxes(tmp_path).labels[0][0].corners == pytest.approx(np.divide(box, [96, 64, 96, 64]))


@pytest.mark.parametrize(
    ("picture", "name", "colour"),
    [
        (Image.new("L", (9, 9), 77), "a.png", (77, 77, 77)),
        (Image.new("1", (9, 9), 1), "a.bmp", (255, 255, 255)),
        (Image.fromarray(np.full((9, 9), 77 * 257, np.uint16)), "a.png", (77, 77, 77)),
        (Image.new("RGBA", (9, 9), (9, 200, 9, 0)), "a.png", (255, 255, 255)),
        (Image.new("LA", (9, 9), (0, 128)), "a.png", (127, 127, 127)),
        (Image.new("RGB", (9, 9), (255, 0, 0)).convert("P"), "a.gif", (255, 0, 0)),
        (Image.new("CMYK", (9, 9), (0, 255, 255, 0)), "a.jpg", (255, 0, 0)),
    ],
)
def test_every_mode_becomes_rgb(picture, name, colour, save):
    path = save(name, picture)
    for source in path, str(path), path.read_bytes(), picture:
        assert np.array(upright(source)[0])[4, 4] == pytest.approx(colour, abs=1)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from(["JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF"]),
    st.integers(0, 400),
    st.binary(max_size=6),
    st.booleans(),
)
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_is_read_or_refused_plainly(format, place, junk, is_cut):
    Image.radial_gradient("L").resize((40, 30)).convert("RGB").save(file := io.BytesIO(), format, exif=exif(6))
    content = file.getvalue()[:place] + junk + (b"" if is_cut else file.getvalue()[place + len(junk) :])
    try:
        assert Pictures(8)([content]).shape == (1, 3, 8, 8)
    except InvalidInput as error:
        assert "Replace or remove it" in str(error)


def test_subfolders_are_classes_and_litter_is_ignored(save, tmp_path):
    for name in "cat/1.JPG", "cat/old/2.png", unicodedata.normalize("NFD", "ぞう/3.webp"), ".thumbnails/4.png":
        save(f"zip/pets/{name}", DOT)
    for name in "cat/._1.JPG", "cat/Thumbs.db", "__MACOSX/cat/1.jpg", "README.txt":
        save(f"zip/pets/{name}", b"\0")
    assert read_classes(tmp_path / "zip/pets").labels == read_classes(tmp_path / "zip").labels == ["cat", "cat", "ぞう"]
    save("zip/pets/stray.png", DOT)
    with pytest.raises(InvalidInput, match=r'in no class: "stray\.png"'):
        read_classes(tmp_path / "zip/pets")


@pytest.mark.parametrize(
    ("files", "labels", "parts"),
    [
        ("Train/a/1 Val/b/1 test/1", "a b", ["train", "val"]),
        ("zip/train/a/1 zip/train/b/1 zip/test/c/1", "a b", ["train", "train"]),
        ("training_set/a/1 training_set/b/1 test_set/a/1 test_set/b/1", "a b", ["train", "train"]),
        ("seg_train/a/1 eval/b/1 seg_pred/1", "b a", ["val", "train"]),
        ("car/1 train/1", "car train", None),
        ("freight_train/1 toy_train/1", "freight_train toy_train", None),
        ("a/1 b/1 blood_test/1 c/1 train/1", "a b blood_test c train", None),
    ],
)
def test_train_and_val_are_parts_unless_train_is_a_class(files, labels, parts, save, tmp_path):
    for name in files.split():
        save(f"{name}.png", DOT)
    assert read_classes(tmp_path)[1:] == (labels.split(), {"unlabelled_pictures": 0}, parts)


def test_two_levels_that_could_be_the_classes_are_refused(save, tmp_path):
    for name in "first/cat", "first/dog", "second/cat", "second/dog":
        save(f"{name}/1.png", DOT)
    with pytest.raises(InvalidInput, match="either could be the classes"):
        read_classes(tmp_path)


def test_a_split_that_the_labels_state_is_kept(save, voc, tmp_path):
    for number, part in enumerate(["train", "val", "test"]):
        for folder in "coco/images", "table", "voc/JPEGImages":
            save(f"{folder}/{number}.jpg", DOT)
        save(f"voc/SegmentationClass/{number}.png", DOT), save(f"voc/SegmentationObject/{number}.png", DOT)
        save(f"voc/Annotations/{number}.xml", voc([("x", [1, 1, 9, 9])]))
        (
            save(f"voc/ImageSets/Main/{part}.txt", f"{number}\r\n"),
            save(f"voc/ImageSets/Segmentation/{part}.txt", f"{number}"),
        )
        save(
            f"coco/instances_{part}2017.json", json.dumps({**COCO, "images": [{"id": 7, "file_name": f"{number}.jpg"}]})
        )
    save("table/labels.csv", "file,Split,kind\n0.jpg,TRAIN,a\n1.jpg,validation,b\n2.jpg,test,a")
    for read, folder in (read_boxes, "coco"), (read_boxes, "voc"), (masks.read_masks, "voc"), (read_classes, "table"):
        training, test = read(tmp_path / folder), read(tmp_path / folder, for_test=True)
        assert ([path.name for path in training.pictures], training.parts) == (["0.jpg", "1.jpg"], ["train", "val"])
        assert [path.name for path in test.pictures] == ["2.jpg"]


def test_a_mask_is_not_given_to_another_parts_picture(save, tmp_path):
    for name in "images/train/2.jpg", "images/val/1.jpg", "masks/train/1.png":
        save(name, DOT)
    with pytest.raises(InvalidInput, match='"1", which is not there'):
        masks.read_masks(tmp_path)


@pytest.mark.parametrize("header", [",file,label", "id,file,label", ",id,label"])
def test_a_rows_number_is_not_taken_for_its_picture(header, save, tmp_path):
    save("0.jpg", DOT), save("1.jpg", DOT), save("labels.csv", f"{header}\n0,1,dog\n1,0,cat")
    assert read_classes(tmp_path).labels == ["cat", "dog"]


def test_the_parts_may_reuse_names(save, voc, tmp_path):
    for part, label in ("train", "a"), ("val", "b"), ("test", "c"):
        for name in f"tables/{part}/1.png", f"pixels/images/{part}/1.jpg", f"pixels/masks/{part}/1.png":
            save(name, DOT)
        save(f"tables/{part}/metadata.csv", f"file_name,label\n1.png,{label}")
        save(f"voc/{part}/images/1.jpg", DOT), save(f"voc/{part}/labels/1.xml", voc([(label, [1, 1, 9, 9])]))
    whole = Dataset({"file": ["val/1.png", "train/1.png"], "label": ["y", "x"]})
    assert read_classes(tmp_path / "tables").labels == ["a", "b"]
    assert read_classes(tmp_path / "tables", whole).labels == ["x", "y"]
    assert [boxes[0].label for boxes in read_boxes(tmp_path / "voc").labels] == ["a", "b"]
    pictures, files, _, parts = masks.read_masks(tmp_path / "pixels")
    assert [path.parent.name for path in pictures] == [path.parent.name for path in files] == parts == ["train", "val"]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("file,label\n001.png,cat\n002.png,dog", ["cat", "dog"]),
        ("Pets\n\nLabel ;Image;Note\ncat;C:\\pets\\IMAGES\\001.PNG;x\n\ndog;002;y", ["cat", "dog"]),
        ("id,breed\n001,3\n002,5", [3, 5]),
        ("file,label\n001.png,cat\n002.png,", ["cat"]),
        ("file,labels\n001.png,dog; cat\n002.png,", [["cat", "dog"], []]),
        ("file,label\n001.png,cat\n001.png,dog\n002.png,dog", [["cat", "dog"], ["dog"]]),
        ('file,label\n001.png,"dog,cat"\n002.png,dog', [["cat", "dog"], ["dog"]]),
        ('file,label\n001.png,"Paris, France"\n002.png,"Lyon, France"', ["Paris, France", "Lyon, France"]),
        ("file,label\n001.png,\"['dog', 'cat']\"\n002.png,[]", [["cat", "dog"], []]),
        ('file,cat,dog,Remarks\n001.png,"1","0",old\n002.png,"0","1",', ["cat", "dog"]),
        ("file,cat,dog\n001.png,1,1\n002.png,0,0", [["cat", "dog"], []]),
        ("file,cat,dog\n001.png,TRUE,FALSE\n002.png,FALSE,TRUE", ["cat", "dog"]),
    ],
)
def test_a_table_of_labels(text, labels, save, tmp_path):
    pictures = [save(f"images/00{number}.png", DOT) for number in (1, 2)]
    save("Labels.csv", text)
    assert read_classes(tmp_path) == (pictures[: len(labels)], labels, {"unlabelled_pictures": 2 - len(labels)}, None)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"file": ["a/1.png", "3.png"], "label": ["x", "y"]}, 'row 2, names the picture "3.png", which is not there'),
        ({"file": ["a/1.png", "c/1.png"], "label": ["x", "y"]}, '"c/1.png", which is not there'),
        ({"file": ["a/1.png"], "label": [0.5]}, "A class is a text or a whole number"),
        ({"file": ["a/1", "a/1", "b/1"], "x": [0, 1, None], "y": [1, 1, 0]}, 'row 3: "x" is empty'),
        ({"one": ["a/1"], "two": ["b/1"], "label": ["x"]}, "could name the pictures"),
        ({"file": ["1.png"], "label": ["x"]}, 'fits "a/1.png", "b/1.png"'),
        ({"file": ["a/1.png"], "age": [3], "kind": ["x"]}, 'Call the one to learn "label"'),
        ({"name": ["z"], "label": ["x"]}, "needs a column with the pictures' file names"),
    ],
)
def test_an_unclear_table_is_refused(rows, message, save, tmp_path):
    save("a/1.png", DOT), save("b/1.png", DOT)
    with pytest.raises(InvalidInput, match=message):
        read_classes(tmp_path, Dataset(rows))


@pytest.mark.parametrize(
    ("picture", "mask"),
    [("images/a.jpg", "masks/a.png"), ("a.jpg", "a_mask.png"), ("JPEGImages/x/a.b.jpg", "SegmentationClass/x/A.B.PNG")],
)
def test_a_mask_finds_its_picture(picture, mask, save, tmp_path):
    pair, _ = ([save(picture, DOT)], [save(mask, DOT)]), save("images/unlabelled.jpg", DOT)
    assert masks.read_masks(tmp_path) == (*pair, {"unlabelled_pictures": 1}, None)


@pytest.mark.parametrize(
    ("pixels", "classes", "places"),
    [
        ([0, 255], (0, 255), [0, 1]),
        ([False, True], (0, 255), [0, 1]),
        ([0, 2, 255], (0, 2), [0, 1, 255]),
        ([0, 85, 255], (0, 85, 255), [0, 1, 2]),
        ([(0, 0, 0), (255, 0, 0), (255, 255, 255)], ("#000000", "#ff0000", "#ffffff"), None),
        ([(9, 9, 9, 0), (1, 1, 1, 255)], (0, 1), [0, 1]),
    ],
)
def test_the_values_of_masks(pixels, classes, places, save):
    image = Image.fromarray(np.array([pixels], bool if pixels[0] is False else np.uint8))
    found = masks.mask_values(save("mask.png", image), save("a.png", image))
    values = masks.class_values([frozenset(found.ravel().tolist())])
    assert sorted(masks.class_names(values, None)) == list(classes)
    assert masks.places_of(found, values).tolist() == [places or [0, 2, 1]]


def test_masks_that_would_mislead_are_refused(save):
    with pytest.raises(InvalidInput, match="is a JPEG"):
        masks.mask_values(save("mask.jpg", DOT), save("a.png", DOT))
    with pytest.raises(InvalidInput, match=r"is \(64, 96\), but its picture is \(96, 64\)"):
        masks.mask_values(save("mask.png", DOT.transpose(2)), save("a.png", DOT))
    with pytest.raises(InvalidInput, match="smoothed edges"):
        masks.class_values([frozenset(range(256))])
    with pytest.raises(InvalidInput, match="with 1 and others with 255"):
        masks.class_values([frozenset({0, 1}), frozenset({0, 255})])
    files = [save(f"{colour}.png", Image.new("RGB", (4, 4), colour).quantize()) for colour in ("red", "blue")]
    with pytest.raises(InvalidInput, match="Index 0 has one colour in"):
        masks.require_one_palette(files)


COCO = {
    "images": [{"id": 7, "file_name": "a.jpg", "width": 192, "height": 128}, {"id": 8, "file_name": "b.jpg"}],
    "categories": [{"id": 1, "name": "細胞"}],
    "annotations": [
        {"image_id": 7, "category_id": 1, "bbox": [48, 32, 200, 64]},
        {"image_id": 7, "category_id": 1, "bbox": [10, 10, 0, 0]},
        {"image_id": 7, "category_id": 1, "bbox": [1, 1, 9, 9], "iscrowd": 1},
    ],
}


def test_voc_and_coco_give_the_same_boxes(save, voc, tmp_path):
    for name in "a", "b", "c":
        save(f"voc/JPEGImages/{name}.jpg", DOT), save(f"coco/images/{name}.jpg", DOT)
    boxes = [(" 細胞 ", [96, "16.0", 24, "48,0"]), ("細胞", [5, 5, 5, 5])]
    save("voc/Annotations/first.xml", voc(boxes, file="a.jpg").replace("name>", "Name>").encode("utf-16"))
    save("voc/Annotations/b.xml", voc([], size=(0, 0)))
    save("coco/annotations/instances.json", b"\xef\xbb\xbf" + json.dumps(COCO).encode())
    for form in "voc", "coco":
        pictures, labels, left_out, _ = read_boxes(tmp_path / form)
        assert [path.name for path in pictures] == ["a.jpg", "b.jpg"]
        assert labels == [[("細胞", (0.25, 0.25, 1, 0.75))], []]
        assert left_out == {"unlabelled_pictures": 1, "boxes_without_area": 1}


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("a.xml", lambda voc: "<annotation>", r"a\.xml is not XML .* line 1"),
        ("a.xml", lambda voc: voc([("x", [1, 2, "wide", 4])]), r"a\.xml, object 1: xmax needs a number"),
        ("a.xml", lambda voc: voc([("", [1, 2, 30, 40])]), "object 1 has no name"),
        ("a.xml", lambda voc: voc([("x", [0.1, 0.2, 0.3, 0.4])]), "Give them in pixels"),
        ("a.xml", lambda voc: voc([("x", [1, 2, 30, 40])], (500, 500)), "for a picture of 500 by 500"),
        ("z.xml", lambda voc: voc([]), '"other.jpg", which is not there'),
        ("c.json", lambda voc: json.dumps({**COCO, "categories": []}), "annotation 1: the key or id '1'"),
        ("c.json", lambda voc: json.dumps({**COCO, "annotations": [{"bbox": [1]}]}), "annotation 1 is not in COCO's"),
        ("c.txt", lambda voc: "0 0.5 0.5 0.1 0.1", "holds no boxes"),
    ],
)
def test_a_bad_label_is_named(name, change, message, save, voc, tmp_path):
    save("a.jpg", DOT), save("b.jpg", DOT), save(name, change(voc))
    with pytest.raises(InvalidInput, match=message):
        read_boxes(tmp_path)
