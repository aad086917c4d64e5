import torch
from torch import nn

from multibox.training.cpu import guard_convolutions


def test_only_depthwise_layers_leave_bfloat16_and_the_weights_keep_their_names():
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 8, 1))
    x, names = torch.randn(2, 8, 9, 9), list(layers.state_dict())
    exact = layers[0](x)
    guard_convolutions(layers)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(layers[0](x), exact)
        assert layers[1](x).dtype == layers[0](x.bfloat16()).dtype == torch.bfloat16
    assert list(layers.state_dict()) == names


def test_a_stride_over_a_single_cell_has_the_right_gradient():
    torch.manual_seed(0)
    layer = nn.Conv2d(64, 64, 3, stride=2, padding=1).to(memory_format=torch.channels_last)
    x = torch.randn(4, 64, 1, 1).bfloat16()
    guard_convolutions(layer)
    with torch.autocast("cpu", torch.bfloat16):
        layer(x).sum().backward()
    expected = torch.zeros(64, 64, 3, 3)
    expected[:, :, 1, 1] = x.float().sum(dim=0).flatten()  # The other taps see only padding.
    torch.testing.assert_close(layer.weight.grad, expected)
