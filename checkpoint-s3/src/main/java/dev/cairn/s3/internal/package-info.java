/** The inside of {@code checkpoint-s3}. It is no API, and may change in any release. */
@NullMarked
package dev.cairn.s3.internal;

import org.jspecify.annotations.NullMarked;
