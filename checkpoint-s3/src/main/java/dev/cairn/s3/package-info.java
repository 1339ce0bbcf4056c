/** Checkpoints on Amazon S3, and on compatible stores that honour {@code If-None-Match}. */
@NullMarked
package dev.cairn.s3;

import org.jspecify.annotations.NullMarked;
