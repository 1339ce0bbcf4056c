package dev.cairn.cli.internal;

import com.fasterxml.jackson.core.JsonGenerator;
import dev.cairn.tensors.CheckpointDiff;
import dev.cairn.tensors.TensorInfo;
import java.io.IOException;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** What {@code diff --json} prints. As in {@code ls}, numbers that are not finite are strings. */
final class DiffJson {
  private DiffJson() {}

  static void write(CheckpointDiff diff, JsonGenerator out) throws IOException {
    out.writeStartObject();
    out.writeBooleanField("equal", diff.isEqual());
    write(out, "metadata", diff.metadata());
    write(out, "files", diff.files());
    out.writeArrayFieldStart("tensors");
    for (CheckpointDiff.TensorChange change : diff.tensors()) {
      out.writeStartObject();
      out.writeStringField("family", change.family());
      out.writeStringField("name", change.name());
      write(out, "before", change.before());
      write(out, "after", change.after());
      out.writeBooleanField("equal", change.equal());
      out.writeNumberField("largest_change", change.largestChange());
      out.writeNumberField("relative_change", change.relativeChange());
      out.writeNumberField("nan_before", change.nanBefore());
      out.writeNumberField("nan_after", change.nanAfter());
      out.writeEndObject();
    }
    out.writeEndArray();
    out.writeEndObject();
  }

  private static void write(
      JsonGenerator out, String field, List<? extends CheckpointDiff.Change<?>> changes)
      throws IOException {
    out.writeArrayFieldStart(field);
    for (CheckpointDiff.Change<?> change : changes) {
      out.writeStartObject();
      out.writeStringField("name", change.name());
      out.writeObjectField("before", change.before());
      out.writeObjectField("after", change.after());
      out.writeEndObject();
    }
    out.writeEndArray();
  }

  private static void write(JsonGenerator out, String field, @Nullable TensorInfo tensor)
      throws IOException {
    if (tensor == null) {
      out.writeNullField(field);
      return;
    }
    out.writeObjectFieldStart(field);
    out.writeStringField("dtype", tensor.dtype());
    out.writeFieldName("shape");
    out.writeArray(
        tensor.shape().stream().mapToLong(Long::longValue).toArray(), 0, tensor.shape().size());
    out.writeEndObject();
  }
}
