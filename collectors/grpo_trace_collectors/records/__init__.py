"""What collectors return. These modules do no I/O, so diagnosis may import them."""
