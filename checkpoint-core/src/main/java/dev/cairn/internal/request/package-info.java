/** Time: how long a request may take, when it is repeated, and when a run stops trying. */
@NullMarked
package dev.cairn.internal.request;

import org.jspecify.annotations.NullMarked;
