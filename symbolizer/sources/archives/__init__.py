"""What the sources that unpack archives share. A layer and a debug package are each an archive with a digest."""
