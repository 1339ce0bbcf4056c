package dev.cairn.azure;

import com.azure.core.http.HttpHeaderName;
import com.azure.core.http.HttpMethod;
import com.azure.core.http.HttpPipelineCallContext;
import com.azure.core.http.HttpPipelineNextPolicy;
import com.azure.core.http.HttpPipelinePosition;
import com.azure.core.http.HttpRequest;
import com.azure.core.http.HttpResponse;
import com.azure.core.http.policy.HttpPipelinePolicy;
import com.azure.core.util.BinaryData;
import com.azure.core.util.Context;
import com.azure.storage.blob.BlobContainerClient;
import com.azure.storage.blob.BlobContainerClientBuilder;
import com.azure.storage.blob.BlobUrlParts;
import com.azure.storage.blob.models.ListBlobsOptions;
import com.azure.storage.blob.options.BlobParallelUploadOptions;
import dev.cairn.support.Azurite;
import dev.cairn.support.Server;
import java.util.Map;
import java.util.Objects;
import reactor.core.publisher.Mono;

/**
 * Adds to Azurite what an account with directories does: writes make them, and only empty ones can
 * go.
 */
record HierarchicalNamespace(BlobContainerClient plain) implements HttpPipelinePolicy {
  static BlobContainerClientBuilder client(Azurite server) {
    return new BlobContainerClientBuilder()
        .connectionString(server.connectionString())
        .containerName(Server.BUCKET);
  }

  @Override
  public Mono<HttpResponse> process(HttpPipelineCallContext call, HttpPipelineNextPolicy next) {
    HttpRequest request = call.getHttpRequest();
    String name =
        Objects.requireNonNullElse(BlobUrlParts.parse(request.getUrl()).getBlobName(), "");
    if (request.getHttpMethod() == HttpMethod.PUT) {
      for (int slash = name.indexOf('/'); slash > 0; slash = name.indexOf('/', slash + 1)) {
        plain
            .getBlobClient(name.substring(0, slash))
            .uploadWithResponse(
                new BlobParallelUploadOptions(BinaryData.fromString(""))
                    .setMetadata(Map.of("hdi_isfolder", "true")),
                null,
                Context.NONE);
      }
    } else if (request.getHttpMethod() == HttpMethod.DELETE && name.endsWith("/")) {
      return next.process()
          .doOnNext(
              reply ->
                  reply
                      .getHeaders()
                      .set(HttpHeaderName.fromString("x-ms-error-code"), "InvalidUri"));
    } else if (request.getHttpMethod() == HttpMethod.DELETE
        && plain
            .listBlobs(new ListBlobsOptions().setPrefix(name + "/"), null)
            .iterator()
            .hasNext()) {
      // A condition that fails stands in for the refusal, whose code is put right below.
      request.setHeader(HttpHeaderName.IF_MATCH, "\"0x0\"");
      return next.process()
          .doOnNext(
              reply ->
                  reply
                      .getHeaders()
                      .set(HttpHeaderName.fromString("x-ms-error-code"), "DirectoryIsNotEmpty"));
    }
    return next.process()
        .doOnNext(
            reply ->
                reply.getHeaders().set(HttpHeaderName.fromString("x-ms-is-hns-enabled"), "true"));
  }

  @Override
  public HttpPipelinePosition getPipelinePosition() {
    return HttpPipelinePosition.PER_CALL;
  }
}
