/** Stores the tensors that a Python script has copied into shared memory. It is no API. */
@NullMarked
package dev.cairn.tensors.internal.handover;

import org.jspecify.annotations.NullMarked;
