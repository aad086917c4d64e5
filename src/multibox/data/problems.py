"""A data set's problems by kind."""

from multibox.data.dataset import by_kind as by_kind
