package dev.cairn.cli.internal;

import com.fasterxml.jackson.core.JsonGenerator;
import dev.cairn.Checkpoint;
import dev.cairn.cli.internal.output.JsonText;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.tensors.MalformedTensorsException;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.Tensors;
import java.io.IOException;
import java.util.List;
import java.util.Set;

/**
 * What {@code show --json} prints: the metadata as {@code ls} has it, and the aliases and tensors.
 */
final class ShowJson {
  private ShowJson() {}

  static void write(
      Checkpoint checkpoint, List<String> aliases, Set<String> families, JsonGenerator out)
      throws IOException {
    out.writeStartObject();
    JsonText.fields(out, checkpoint.metadata());
    out.writeStringField("run", checkpoint.metadata().run().orElse(null));
    out.writeFieldName("aliases");
    out.writeArray(aliases.toArray(String[]::new), 0, aliases.size());
    out.writeObjectFieldStart("families");
    for (String family : families) {
      out.writeObjectFieldStart(family);
      try {
        write(Tensors.of(checkpoint, family).list(), out);
      } catch (MalformedTensorsException e) {
        out.writeStringField("error", LocalFiles.reason(e));
      }
      out.writeEndObject();
    }
    out.writeEndObject();
    out.writeEndObject();
  }

  private static void write(List<TensorInfo> tensors, JsonGenerator out) throws IOException {
    out.writeNumberField("elements", tensors.stream().mapToLong(TensorInfo::elements).sum());
    out.writeObjectFieldStart("tensors");
    for (TensorInfo tensor : tensors) {
      out.writeObjectFieldStart(tensor.name());
      out.writeStringField("dtype", tensor.dtype());
      out.writeFieldName("shape");
      out.writeArray(
          tensor.shape().stream().mapToLong(Long::longValue).toArray(), 0, tensor.shape().size());
      out.writeEndObject();
    }
    out.writeEndObject();
  }
}
