"""The real transformers code, with tiny models of random weights."""

import string
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import picture, write
from PIL import Image
from torchvision.ops import box_convert

import multibox
from multibox.labelling.zero_shot import ZeroShotDetector
from multibox.media.images import Picture

SMALL = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


@pytest.fixture
def owl():
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    vocabulary = {t: i for i, t in enumerate(["!", *letters, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = transformers.CLIPTokenizer(vocabulary, [], pad_token="!", model_max_length=24)
    images = transformers.OwlViTImageProcessor(size={"height": 32, "width": 32})
    processor = transformers.OwlViTProcessor(images, tokenizer)
    ends = {"bos_token_id": len(vocabulary) - 2, "eos_token_id": len(vocabulary) - 1}
    config = transformers.OwlViTConfig(
        text_config={**SMALL, **ends, "vocab_size": len(vocabulary), "max_position_embeddings": 24},
        vision_config={**SMALL, "image_size": 32, "patch_size": 8},
        projection_dim=16,
    )
    torch.manual_seed(0)
    network = transformers.OwlViTForObjectDetection(config).eval()
    for weight in (*network.box_head.parameters(), *network.class_head.parameters()):
        torch.nn.init.normal_(weight, std=0.1)
    network.save_pretrained("owl")
    processor.save_pretrained("owl")
    return network, processor


def test_boxes_are_the_networks_own_in_pixels_of_the_whole_picture(owl):
    network, processor = owl
    image, texts = Image.open(picture("a.png")), ["a photo of a cat", "a photo of a hard hat"]
    with torch.no_grad():
        outputs = network(**processor(images=image, text=texts, return_tensors="pt"))
    found = ZeroShotDetector("owl", "main", ["cat", "hard_hat"], "cpu")(
        Picture(image, (200, 160)), 0
    )
    corners = box_convert(outputs.pred_boxes[0], "cxcywh", "xyxy").numpy()
    scores, ids = outputs.logits[0].sigmoid().max(dim=1)
    np.testing.assert_allclose(found.xyxy, corners * (200, 160, 200, 160), atol=1e-3)
    np.testing.assert_allclose(found.confidence, scores, atol=1e-5)
    assert found.class_id.tolist() == ids.tolist()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
def test_a_gpu_gives_the_cpus_boxes(owl):
    photo = Picture(Image.open(picture("a.png")), (200, 160))
    ours, exact = (ZeroShotDetector("owl", "main", ["cat"], on)(photo, 0) for on in ("cuda", "cpu"))
    np.testing.assert_allclose(ours.xyxy, exact.xyxy, atol=0.5)
    np.testing.assert_allclose(ours.confidence, exact.confidence, atol=0.01)


def test_a_folder_labels_photos_and_other_weights_are_asked_again(owl, cli):
    picture("photos/a.jpg")
    command = "label", "photos", "--classes", "cat", "-m", "owl", "--out", "draft"
    assert cli(*command, "--score", "0.03").code == 0  # Its random scores are all higher.
    assert len(multibox.load_dataset("draft").samples[0].xyxy) > 0
    assert "0 to label" in cli(*command).err
    owl[0].save_pretrained("owl")
    assert "1 to label" in cli(*command).err


def test_models_and_words_that_cannot_work_are_refused(owl, cli):
    def error(model, classes="cat"):
        code, _, err = cli("label", "photos", "--classes", classes, "-m", model)
        assert code == 1
        return err

    picture("photos/a.jpg")
    assert "too long" in error("owl", "a cat that sits on a very long mat")
    assert "not a model file" in error("photos/a.jpg")
    owl[0].owlvit.save_pretrained("owl")
    assert "lacks the weights" in error("owl")
    own_code = {"AutoConfig": "own.Config", "AutoModelForZeroShotObjectDetection": "own.Model"}
    write("custom/config.json", {"model_type": "custom", "auto_map": own_code})
    write("custom/own.py", "open('ran', 'w').close()")
    assert "cannot load it" in error("custom") and not Path("ran").exists()


def test_grounding_dino_is_asked_for_each_class_alone():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "cat", "dog"]
    tokenizer = transformers.BertTokenizer({word: i for i, word in enumerate(words)})
    images = transformers.GroundingDinoImageProcessor(size={"height": 64, "width": 64})
    transformers.GroundingDinoProcessor(images, tokenizer).save_pretrained("dino")
    swin = transformers.SwinConfig(
        embed_dim=8, depths=[1, 1], num_heads=[1, 1], window_size=2, out_indices=[1, 2]
    )
    config = transformers.GroundingDinoConfig(
        backbone_config=swin, text_config={**SMALL, "model_type": "bert", "vocab_size": len(words)},
        d_model=32, encoder_layers=1, decoder_layers=2, encoder_ffn_dim=16, decoder_ffn_dim=16,
        num_queries=5, num_feature_levels=2,
    )  # fmt: skip
    torch.manual_seed(0)
    transformers.GroundingDinoForObjectDetection(config).save_pretrained("dino")
    photo = Picture(Image.open(picture("a.png")), (100, 80))
    both = ZeroShotDetector("dino", "main", ["cat", "dog"], "cpu")(photo, 0)
    alone = ZeroShotDetector("dino", "main", ["dog"], "cpu")(photo, 0)
    assert both.class_name.tolist() == ["cat"] * 5 + ["dog"] * 5
    np.testing.assert_allclose(both[5:].xyxy, alone.xyxy)
