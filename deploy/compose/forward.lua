-- Has Orthanc forward mammograms and rejection notes to the modality "bilatera".
-- SendToModality would not try again after a failure.
function OnStoredInstance(id, tags, metadata, origin)
  if tags['Modality'] == 'MG' or tags['Modality'] == 'KO' then
    RestApiPost('/modalities/bilatera/store', '{"Resources": ["' .. id .. '"], "Synchronous": false}')
  end
end

function OnJobFailure(job)
  if ParseJson(RestApiGet('/jobs/' .. job))['Content']['RemoteAet'] == 'BILATERA' then
    os.execute('sleep 1')
    RestApiPost('/jobs/' .. job .. '/resubmit', '')
  end
end
