package dev.cairn.tensors.internal;

import dev.cairn.tensors.Region;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A stored part of a tensor, which may be all of it.
 *
 * @param position where in the file its bytes start
 * @param globalShape the shape of the whole tensor, or null if the file does not say
 */
public record Slice(
    String name,
    String dtype,
    Region region,
    @Nullable List<Long> globalShape,
    String file,
    long position) {}
