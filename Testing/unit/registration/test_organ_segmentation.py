import torch

from dualstream.core.grid import Grid
from dualstream.registration.organ_segmentation import keep_main_components, predict_probabilities
from dualstream.tensor_ops.image import TensorImage


def test_keep_main_components_removes_detached_component():
    organs = torch.zeros(4, 30, 30, 60)
    organs[0, 5:25, 5:25, 3:23] = organs[0, 12:18, 12:18, 50:56] = 1
    kept = keep_main_components(TensorImage(organs, Grid.from_parts((30, 30, 60), 3.0)))
    assert kept.sum() == kept[0, 5:25, 5:25, 3:23].sum() == 20**3


def test_predict_probabilities_undoes_its_padding():
    def copy_image_to_logits(image):
        return image.expand(-1, 7, -1, -1, -1)

    image = torch.rand(1, 5, 18, 33)
    assert torch.allclose(predict_probabilities(copy_image_to_logits, image)[4], image[0].sigmoid())
